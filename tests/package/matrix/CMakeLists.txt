# One module of each kind, with the default architectures.
cmake_minimum_required(VERSION 3.25)
project(matrix NONE)
include("${CUMOD_SOURCE}/lib/cmake/cumod-add-module.cmake")

cumod_add_module(plain SOURCES plain.cu)
cumod_add_module(parent SOURCES parent.cu)
cumod_add_module(several SOURCES plain.cu independent.cu)
cumod_add_module(several_with_parent SOURCES parent.cu independent.cu)
