# Writes the Markdown code blocks of `language` to `output`. Host code without a main() becomes a function body.
$0 == "```" language { in_block = 1; text = "#line " (FNR + 1) " \"" FILENAME "\"\n"; next }
in_block && $0 == "```" {
  in_block = 0
  prologue = language == "cpp" && text !~ /int main/ ? "void example_" NR "() {" : "namespace example_" NR " {"
  print prologue "\n" text "}" > output
}
in_block { text = text $0 "\n" }
