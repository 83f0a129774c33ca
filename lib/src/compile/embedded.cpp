#include "compile/embedded.hpp"

#include "cumod_launch_wrappers.hpp"
#include "cumod_transfer.hpp"
#include "image/image_reader.hpp"

namespace cumod::detail {

ImagePointer get_launch_wrapper_image() {
  return copy_image("cumod's launch wrappers", embedded::cumod_launch_wrappers());
}

ImagePointer get_transfer_image() { return copy_image(transfer_image_name, embedded::cumod_transfer()); }

}  // namespace cumod::detail
