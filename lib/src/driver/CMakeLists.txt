cumod_add_layer(
  driver.cpp
  errors.cpp
  native_context.cpp
)
