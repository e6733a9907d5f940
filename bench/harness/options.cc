#include "harness/options.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <absl/flags/flag.h>
#include <absl/flags/parse.h>
#include <absl/flags/reflection.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <benchmark/benchmark.h>

#include "support/require.h"

namespace {
void remember_peer();
}  // namespace

ABSL_FLAG(std::string, backend, "epoll", "epoll, io_uring or both (as in compare), for most rows");
ABSL_FLAG(bool, breadth_first, false, "also run the Skynets that take gigabytes");
ABSL_FLAG(std::string, child, "", "internal: the run that a parent process asks this one for");
ABSL_FLAG(bool, json, false, "print JSON instead of the table");
ABSL_FLAG(std::string, out, "", "for compare: the folder for the JSON, Markdown and chart");
ABSL_FLAG(int, parked, 20'000, "fibers in the memory row");
ABSL_FLAG(std::string, peer, "", "for compare: also measure this program; may be repeated")
    .OnUpdate(remember_peer);
ABSL_FLAG(int, rounds, 5, "runs of each contender");

namespace {

// abseil keeps only the last value of a flag that is repeated.
constinit std::vector<std::string> peer_flags;

void remember_peer() {
  if (const std::string path = absl::GetFlag(FLAGS_peer); !path.empty()) peer_flags.push_back(path);
}

}  // namespace

namespace fiberio::bench {
namespace {

constexpr int kMaxRounds = 1000;

constinit Backend backend_flag = Backend::epoll;
constinit bool both_backends_flag = false;

// abseil's own --help would leave out Google Benchmark's flags, and exit with a failure.
[[noreturn]] void print_help() {
  std::cout << R"(Usage: ./run bench [clients] [flags]
       ./run compare [flags]
Measures each policy beside Boost.Fiber, libuv and the bare floors.
With "clients", measures fiberio::hooks instead, under real clients and servers.
"compare" adds Asio, Tokio and Go, and sweeps over sizes and worker counts.

  --benchmark_filter=REGEX: run only the names that match, such as yield/2/sticky
  --benchmark_list_tests: list the names
  --benchmark_out=FILE: also write JSON to FILE
)";
  const auto flags = absl::GetAllFlags();
  for (const auto& [name, flag] : std::map(flags.begin(), flags.end())) {
    if (flag->Filename() != absl::GetFlagReflectionHandle(FLAGS_json).Filename()) continue;
    std::cout << "  --" << name << '=' << flag->DefaultValue() << ": " << flag->Help() << '\n';
  }
  std::cout << std::flush;
  std::_Exit(EXIT_SUCCESS);
}

void choose_backend(const std::string& name) {
  if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(name), "both")) {
    both_backends_flag = check_backend(Backend::io_uring).ok();
    return;
  }
  const absl::StatusOr<Backend> named = parse_backend(name);
  const absl::Status usable = named.ok() ? check_backend(*named) : named.status();
  if (!usable.ok()) fail(std::string(usable.message()));
  backend_flag = *named;
}

// Google Benchmark tells the value of --benchmark_format only by the reporter that it would use.
Format chosen_format() {
  const benchmark::BenchmarkReporter* reporter = benchmark::CreateDefaultDisplayReporter();
  if (dynamic_cast<const benchmark::JSONReporter*>(reporter) != nullptr) return Format::json;
  require(dynamic_cast<const benchmark::ConsoleReporter*>(reporter) != nullptr,
          "--benchmark_format takes console or json");
  return absl::GetFlag(FLAGS_json) ? Format::json : Format::table;
}

}  // namespace

Options parse_options(int argc, char** argv) {
  const std::vector<std::string> command_line(argv, argv + argc);
  for (int i = 1; i < argc; ++i) {
    const std::string_view word = argv[i];
    if (word == "--help" || word == "-h") print_help();
    // The name of an abseil flag cannot have a dash.
    if (word == "--breadth-first") std::replace(argv[i] + 2, argv[i] + word.size(), '-', '_');
  }
  // Left to itself, the library answers a bad value with its help and a successful exit.
  benchmark::Initialize(&argc, argv, [] {
    fail(
        "--benchmark_format, --benchmark_out_format, --benchmark_color or --benchmark_time_unit "
        "has a bad value");
  });
  const std::vector<char*> words = absl::ParseCommandLine(argc, argv);
  if (words.size() > 1) fail(absl::StrCat("unexpected argument '", words[1], "'; see --help"));

  choose_backend(absl::GetFlag(FLAGS_backend));
  Options options = {.format = chosen_format(),
                     .rounds = absl::GetFlag(FLAGS_rounds),
                     .parked = absl::GetFlag(FLAGS_parked),
                     .breadth_first = absl::GetFlag(FLAGS_breadth_first),
                     .peer_programs = peer_flags,
                     .out_folder = absl::GetFlag(FLAGS_out),
                     .child = absl::GetFlag(FLAGS_child),
                     .command_line = command_line};
  require(options.rounds >= 1 && options.rounds <= kMaxRounds,
          absl::StrCat("--rounds must be from 1 to ", kMaxRounds, ", not ", options.rounds));
  require(options.parked >= 1, absl::StrCat("--parked must be at least 1, not ", options.parked));
  return options;
}

Backend chosen_backend() { return backend_flag; }

bool uses_both_backends() { return both_backends_flag; }

}  // namespace fiberio::bench
