#include "runtime/trace.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "runtime/json.h"
#include "runtime/options.h"
#include "runtime/runtime.h"

namespace emulator {
namespace {

struct Recording {
  std::mutex mutex;
  std::atomic<int> depth = 0;
  std::string lines;
};

Recording& recording = *new Recording;

int OpenTraceFile() {
  const char* path = std::getenv("ASCEND_EMULATOR_TRACE");
  // Appending whole lines lets several processes share the file.
  return path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
}

struct Fields {
  Json& line;

  void operator()(std::monostate) {}
  void operator()(const events::Fallback&) { line.Add("fallback", true); }
  void operator()(const events::TensorPeak& peak) { line.Add("in_tensors", peak.bytes); }
  void operator()(const events::Fill& fill) { line.Add("size", fill.bytes); }
  void operator()(const events::Capture& capture) { line.Add("tasks", capture.tasks); }
  void operator()(const events::Determinism& setting) { line.Add("deterministic", setting.level); }
  void operator()(const events::Failure& failure) { line.Add("status", failure.status); }

  void operator()(const events::Allocation& allocation) {
    line.Add("size", allocation.bytes).Add("in_use", allocation.in_use);
  }

  void operator()(const events::Wait& wait) {
    line.Add("wait", true);
    if (!wait.reason.cause.empty()) line.Add("cause", wait.reason.cause);
    if (!wait.reason.inside.empty()) line.Add("operator", wait.reason.inside);
  }

  void operator()(const events::Copy& copy) {
    line.Add("kind", copy.direction).Add("bytes", copy.bytes);
    AddTime(line, copy.time);
  }

  void operator()(const events::Collective& collective) {
    line.Add("sent", collective.sent).Add("received", collective.received);
  }

  void operator()(const events::Launch& launch) {
    line.Add("read", launch.read).Add("written", launch.written);
    if (!launch.dtype.empty()) line.Add("dtype", launch.dtype);
    if (launch.on_ai_cpu) line.Add("ai_cpu", true);
    if (const auto& kernel = launch.kernel) {
      line.Add("kernel", kernel->name).Add("stage", kernel->stage).Add("blocks", kernel->blocks);
      line.Add("buffer", kernel->buffer_bytes);
      line.Add("transfers", kernel->transfers).Add("bursts", kernel->bursts);
      line.Add("vector_elements", kernel->vector_elements);
      line.Add("scalar_elements", kernel->scalar_elements);
    }
    AddTime(line, launch.time);
  }
};

Json Line(const Event& event) {
  Json line;
  line.Add("call", event.call);
  if (event.device) line.Add("device", *event.device);
  if (event.stream) line.Add("stream", *event.stream);
  std::visit(Fields{line}, event.what);
  if (event.replayed) line.Add("replayed", true);
  return line;
}

void Write(int file, const Json& line) {
  const std::string text = line.Text() + '\n';
  if (write(file, text.data(), text.size()) < 0) std::perror("ascend-emulate: trace");
}

// One process's data for report/summary.py. Nothing is buffered, since the process may be killed.
class ReportData {
 public:
  ReportData() {
    const std::string path = Text(ReportFolder(), "/", getpid(), ".jsonl");
    file_ = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (const char* rank = std::getenv("RANK")) Add(Json().Add("rank", std::string(rank)), nullptr);
  }

  void Add(Json line, const Origin* origin) {
    if (file_ < 0) return;  // The command has ended, and this process has outlived it.
    std::lock_guard lock(mutex_);
    if (origin) {
      const auto [place, is_new] = numbers_.try_emplace(origin, numbers_.size());
      line.Add("origin", place->second);
      if (is_new) {
        Json source;
        source.Add("file", origin->line.file).Add("line", origin->line.number);
        source.Add("caller_file", origin->caller.file).Add("caller_line", origin->caller.number);
        line.Add("source", source.Add("backward", origin->is_backward));
      }
    }
    Write(file_, line);
  }

 private:
  int file_;
  std::mutex mutex_;
  std::map<const Origin*, size_t> numbers_;
};

}  // namespace

void Trace(const Event& event) {
  static const int file = OpenTraceFile();
  static ReportData* const report = ReportFolder().empty() ? nullptr : new ReportData;
  if (file < 0 && !report && recording.depth == 0) return;
  const Json line = Line(event);
  if (report) report->Add(line, event.origin);
  if (std::holds_alternative<events::TensorPeak>(event.what)) return;  // It is not a call.
  if (file >= 0) Write(file, line);
  std::lock_guard lock(recording.mutex);
  if (recording.depth > 0) recording.lines += line.Text() + '\n';
}

extern "C" {

// Returns the position to pass to the matching stop call, so that recordings can nest.
size_t AscendEmulatorStartRecording() {
  std::lock_guard lock(recording.mutex);
  ++recording.depth;
  return recording.lines.size();
}

const char* AscendEmulatorStopRecording(size_t start) {
  thread_local std::string lines;
  std::lock_guard lock(recording.mutex);
  lines = recording.lines.substr(start);
  if (--recording.depth == 0) recording.lines.clear();
  return lines.c_str();
}

}  // extern "C"
}  // namespace emulator
