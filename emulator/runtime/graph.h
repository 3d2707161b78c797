// What the rest of the runtime needs of graph capture.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace emulator {

bool IsCapturing(const void* stream);
bool IsCapturingOnDevice(int device);
// For synchronous copies and fills, which only the relaxed mode of capture allows.
void RequireNoStrictCapture();

// Through events, other streams enter a capture and later rejoin the capturing stream.

// For each stream, how many of its captured tasks come before some point.
using Progress = std::map<const void*, uint64_t>;

struct CapturePoint {
  uintptr_t graph;
  Progress progress;
};

// Returns the stream's position in its capture, if it is capturing.
std::optional<CapturePoint> MarkCapture(const void* stream);
bool IsStillCapturing(const CapturePoint& point);
// Puts the stream's further work after the point, and so into the same graph.
void FollowCapture(const void* stream, const CapturePoint& point);

}  // namespace emulator
