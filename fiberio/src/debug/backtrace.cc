#include "debug/backtrace.h"

#include <cxxabi.h>
#include <link.h>
#include <unwind.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include <absl/debugging/symbolize.h>
#include <absl/strings/str_cat.h>

#include "base/words.h"
#include "context/sanitizers.h"
#include "context/saved_frame.h"

namespace fiberio::detail {
namespace {

struct Walk {
  Backtrace trace = {};
  int frames_to_skip = 0;
  bool starts_at_signal = false;
  std::uintptr_t starts_at_local = 0;
  std::uintptr_t last_stack_pointer = UINTPTR_MAX;
};

_Unwind_Reason_Code visit_frame(_Unwind_Context* context, void* argument) {
  Walk& walk = *static_cast<Walk*>(argument);
  Backtrace& trace = walk.trace;
  int was_interrupted = 0;
  const std::uintptr_t address = _Unwind_GetIPInfo(context, &was_interrupted);
  if (address == 0) return _URC_END_OF_STACK;
  if (walk.frames_to_skip-- > 0) return _URC_NO_REASON;
  if (was_interrupted != 0 && std::exchange(walk.starts_at_signal, false)) trace.size = 0;
  // If the last frame holds the variable, the trace starts again from that frame. None does if ASan
  // has moved the variable off the stack.
  const std::uintptr_t frame_end = _Unwind_GetCFA(context);
  const std::uintptr_t frame_start = std::exchange(walk.last_stack_pointer, frame_end);
  if (frame_start <= walk.starts_at_local && walk.starts_at_local < frame_end) {
    trace = {.addresses = {trace.frames().back()}, .size = 1};
  }
  trace.addresses[trace.size++] = was_interrupted != 0 ? address : address - 1;
  return trace.size < Backtrace::kMostFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
}

#if defined(__x86_64__) && defined(__GCC_HAVE_DWARF2_CFI_ASM)
#define FIBERIO_UNWINDS_SUSPENDED

struct Registers {
  std::array<std::uintptr_t, SavedFrame::kRegisters.size()> saved;
  std::uintptr_t rsp;
};

// Calls unwind(visit, walk) from a frame whose unwind table claims that its caller has these
// registers, as a signal's frame does. The unwinder thus steps from this stack onto the fiber's,
// and never runs on it: that would touch fresh pages, or overflow it.
[[gnu::naked, gnu::noinline]] void unwind_from(_Unwind_Trace_Fn /*visit*/, Walk* /*walk*/,
                                               decltype(&_Unwind_Backtrace) /*unwind*/,
                                               const Registers* /*registers*/) {
  asm("push %rbx\n"
      ".cfi_adjust_cfa_offset 8\n"
      ".cfi_rel_offset rbx, 0\n"
      "mov %rcx, %rbx\n"
      ".cfi_remember_state\n"
      ".cfi_def_cfa rbx, 0\n"
      ".cfi_offset rbx, 0\n"
      ".cfi_offset rbp, 8\n"
      ".cfi_offset r12, 16\n"
      ".cfi_offset r13, 24\n"
      ".cfi_offset r14, 32\n"
      ".cfi_offset r15, 40\n"
      ".cfi_offset rip, 48\n"
      ".cfi_offset rsp, 56\n"
      "call *%rdx\n"
      ".cfi_restore_state\n"
      "pop %rbx\n"
      ".cfi_adjust_cfa_offset -8\n"
      ".cfi_restore rbx\n"
      "ret\n");
}
#endif

// As in "server+0x1a2b", which addr2line turns into a file and line.
std::string place_in_file(std::uintptr_t address) {
  struct Search {
    std::uintptr_t address;
    std::string file;
  } search = {.address = address, .file = "?"};
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t /*size*/, void* argument) {
        Search& wanted = *static_cast<Search*>(argument);
        const std::uintptr_t offset = wanted.address - object->dlpi_addr;
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          if (segment.p_type != PT_LOAD || offset - segment.p_vaddr >= segment.p_memsz) continue;
          const bool is_program = *object->dlpi_name == '\0';
          wanted = {.address = offset,
                    .file = is_program ? program_invocation_name : object->dlpi_name};
          return 1;
        }
        return 0;
      },
      &search);
  return absl::StrCat(printable(search.file.substr(search.file.rfind('/') + 1)), "+0x",
                      absl::Hex(search.address));
}

std::string function_at(std::uintptr_t address) {
  std::array<char, 1024> name = {};
  if (!absl::Symbolize(reinterpret_cast<void*>(address), name.data(), name.size())) return "?";
  // abseil gives up on some names, such as those of functions that return a std::string.
  if (!std::string_view(name.data()).starts_with("_Z")) return name.data();
  const std::unique_ptr<char, void (*)(void*)> demangled(
      abi::__cxa_demangle(name.data(), nullptr, nullptr, nullptr), std::free);
  return demangled != nullptr ? demangled.get() : name.data();
}

}  // namespace

[[gnu::noinline]] Backtrace Backtrace::here() {
  Walk walk = {.frames_to_skip = 1, .starts_at_signal = true};
  _Unwind_Backtrace(visit_frame, &walk);
  return walk.trace;
}

Backtrace Backtrace::of_suspended([[maybe_unused]] Continuation continuation, const void* local) {
  Walk walk = {.frames_to_skip = 1, .starts_at_local = reinterpret_cast<std::uintptr_t>(local)};
#ifdef FIBERIO_UNWINDS_SUSPENDED
  if (const SavedFrame* frame = SavedFrame::get()) {
    const auto* saved = static_cast<const std::byte*>(fcontext_of(continuation));
    Registers registers = {.saved = {},
                           .rsp = reinterpret_cast<std::uintptr_t>(saved + frame->size)};
    for (std::size_t index = 0; index < registers.saved.size(); ++index) {
      std::memcpy(&registers.saved[index], saved + frame->offsets[index], sizeof(std::uintptr_t));
    }
    unwind_from(visit_frame, &walk, _Unwind_Backtrace, &registers);
  }
#endif
  return walk.trace;
}

// abseil keeps the files that it has read open, and not close-on-exec, until it is asked about an
// address in none of them. It remembers answers, so that address must be a new one each time.
Symbolizer::~Symbolizer() {
  constexpr std::uintptr_t kNeverMapped = 4096;
  static constinit std::atomic<std::uintptr_t> count = 0;
  if (!lines_.empty()) function_at((count++ % kNeverMapped) + 1);
}

const std::string& Symbolizer::describe(std::uintptr_t address) {
  std::string& line = lines_[address];
  if (line.empty()) line = absl::StrCat(function_at(address), " [", place_in_file(address), "]");
  return line;
}

std::string Symbolizer::describe(std::span<const std::uintptr_t> frames) {
  if (frames.empty()) return "    no backtrace\n";
  std::string text;
  for (const std::uintptr_t address : frames)
    absl::StrAppend(&text, "    at ", describe(address), "\n");
  if (frames.size() == Backtrace::kMostFrames) text += "    and perhaps more\n";
  return text;
}

}  // namespace fiberio::detail
