constexpr int value_count = 3;
