#pragma once

namespace bench {

/// Prints the column names for the rows of `report`.
void print_table_header();

}  // namespace bench
