// What --estimate says about the time of some work on a card. Nothing here is measured.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace emulator {

class Json;

struct Estimate {
  double us;
  double kind_us, harsh_us;  // with the optimistic and the pessimistic costs
  double floor_us;           // the time that the memory alone needs
  std::string bound_by;
  std::map<std::string, double> busy;  // each pipe's share of the slowest core's time
  double balance;                      // the mean core's time over the slowest's
  std::map<std::string, int64_t> instructions;

  struct Line {
    std::string name;
    std::map<std::string, double> busy;  // its shares of all cores' time
  };
  std::vector<Line> lines;  // source lines, the costliest first
  std::string timeline;     // a file, or empty
};

// For work whose code is unknown.
struct LowerBound {
  double us;
};

struct NoEstimate {
  std::string reason;
};

// Empty without --estimate.
using Time = std::variant<std::monostate, Estimate, LowerBound, NoEstimate>;

// Returns the time that the device's memory needs to move these bytes.
Time BoundFromBytes(int64_t bytes);

// Adds the time's fields to a line of the trace.
void AddTime(Json& line, const Time& time);

}  // namespace emulator
