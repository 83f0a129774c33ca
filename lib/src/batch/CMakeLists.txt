cumod_add_layer(
  executable_graph.cpp
  executor.cpp
  graph_cache.cpp
  planner.cpp
  recording.cpp
  results.cpp
)
