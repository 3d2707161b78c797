#pragma once

#include <c10/core/InferenceMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace emulator {

// A call's body may run on the user's thread, whose autocast, autograd and dispatch modes must not
// affect the emulated device.
struct PlainDispatch {
  c10::InferenceMode no_inference{false};
  c10::impl::ForceDispatchKeyGuard keys{c10::default_included_set,
                                        c10::default_excluded_set | c10::autograd_dispatch_keyset};
};

}  // namespace emulator
