#include <utility>

#include <fiberio/debug/trace.h>

#include "debug/debug_service.h"

namespace fiberio::debug {

Tracer::Tracer(Runtime& runtime, TraceOptions options)
    : recorder_(&detail::RuntimeState::of(runtime).service<detail::DebugService>()) {
  recorder_->start(options.bytes_per_worker);
}

Tracer::~Tracer() {
  if (recorder_ != nullptr) recorder_->take_buffers();
}

Trace Tracer::stop() {
  return recorder_ != nullptr ? std::exchange(recorder_, nullptr)->stop() : Trace();
}

}  // namespace fiberio::debug
