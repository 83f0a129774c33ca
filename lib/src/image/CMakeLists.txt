cumod_add_layer(
  code.cpp
  image_reader.cpp
  initial_state.cpp
  lookup.cpp
  select.cpp
  typed_lookup.cpp
)
