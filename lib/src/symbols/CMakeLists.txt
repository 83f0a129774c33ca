cumod_add_layer(
  demangler.cpp
  name_index.cpp
  signature.cpp
  source_name.cpp
)
