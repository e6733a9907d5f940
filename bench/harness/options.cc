#include "harness/options.h"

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

ABSL_FLAG(std::string, backend, "epoll", "epoll, io_uring or both, for most rows");
ABSL_FLAG(bool, json, false, "print JSON instead of the table");
ABSL_FLAG(int, rounds, 5, "runs of each contender");

namespace fiberio::bench {
namespace {

constexpr int kMaxRounds = 1000;

constinit Backend backend_flag = Backend::epoll;
constinit bool both_backends_flag = false;

// abseil's own --help would leave out Google Benchmark's flags, and exit with a failure.
[[noreturn]] void print_help(const std::string& usage) {
  std::cout << usage << R"(
  --benchmark_filter=REGEX: run only the names that match, such as yield/2/sticky
  --benchmark_list_tests: list the names
  --benchmark_out=FILE: also write JSON to FILE
)";
  const auto flags = absl::GetAllFlags();
  for (const auto& [name, flag] : std::map(flags.begin(), flags.end())) {
    if (absl::StrContains(flag->Filename(), "absl/")) continue;  // One of abseil's own.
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

Options parse_options(int argc, char** argv, const std::string& usage) {
  const std::vector<std::string> command_line(argv, argv + argc);
  for (int i = 1; i < argc; ++i) {
    const std::string_view word = argv[i];
    if (word == "--help" || word == "-h") print_help(usage);
  }
  // Left to itself, the library answers a bad value with its help and a successful exit.
  benchmark::Initialize(&argc, argv, [] {
    fail(
        "--benchmark_format, --benchmark_out_format, --benchmark_color or --benchmark_time_unit "
        "has a bad value");
  });
  const std::vector<char*> words = absl::ParseCommandLine(argc, argv);

  choose_backend(absl::GetFlag(FLAGS_backend));
  Options options = {.format = chosen_format(),
                     .rounds = absl::GetFlag(FLAGS_rounds),
                     .arguments = {words.begin() + 1, words.end()},
                     .command_line = command_line};
  require(options.rounds >= 1 && options.rounds <= kMaxRounds,
          absl::StrCat("--rounds must be from 1 to ", kMaxRounds, ", not ", options.rounds));
  return options;
}

void refuse_arguments(const Options& options) {
  if (options.arguments.empty()) return;
  fail("unexpected argument '" + options.arguments.front() + "'; see --help");
}

Backend chosen_backend() { return backend_flag; }

bool uses_both_backends() { return both_backends_flag; }

}  // namespace fiberio::bench
