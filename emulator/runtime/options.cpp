#include "runtime/options.h"

#include <cstdio>
#include <cstdlib>

namespace emulator {
namespace {

std::string Option(const std::string& name, const char* otherwise = "") {
  const char* value = std::getenv(("ASCEND_EMULATOR_" + name).c_str());
  return value ? value : otherwise;
}

}  // namespace

bool Estimates() { return Option("ESTIMATE") == "1"; }

bool ChecksRaces() {
  // Read once, since the check has to see every event from the start.
  static const bool checks = Option("RACES") == "1";
  return checks;
}

bool WarnsOfOverruns() { return Option("OVERRUNS") == "warn"; }

std::string TimelineFolder() { return Option("TIMELINE"); }

std::string ReportFolder() { return Option("REPORT"); }

size_t DeviceBytes() {
  static const size_t bytes = std::stoull(Option("MEMORY", "8589934592"));
  return bytes;
}

std::string CannVersion() { return Option("CANN", "9.1.0"); }

std::pair<int, int> CannRelease() {
  static const std::pair release = [] {
    std::pair version{0, 0};
    std::sscanf(CannVersion().c_str(), "%d.%d", &version.first, &version.second);
    return version;
  }();
  return release;
}

}  // namespace emulator
