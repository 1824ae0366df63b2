// The option that all writers share.
#pragma once

namespace mxq::io {

/// What to do if the output's name is taken by a file, or by a folder that is not empty.
enum class Existing { refuse, replace };

}  // namespace mxq::io
