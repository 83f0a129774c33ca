#pragma once

#include <cumod/batch.hpp>
#include <cumod/compile.hpp>
#include <cumod/context.hpp>
#include <cumod/error.hpp>
#include <cumod/image.hpp>
#include <cumod/log.hpp>
#include <cumod/registry.hpp>
#include <cumod/types.hpp>
#include <cumod/version.hpp>
