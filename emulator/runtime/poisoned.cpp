#include "runtime/poisoned.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>

#include "runtime/runtime.h"

namespace emulator {
namespace {

constexpr size_t kAlignment = 512;
// A card may have more memory than the host. From this size on, an allocation is a series of
// private mappings of one poisoned file, so that only the pages that are written take memory.
constexpr size_t kMappedFrom = size_t{256} << 20, kFileBytes = size_t{16} << 20;

int PoisonedFile() {
  const int file = memfd_create("poison", MFD_CLOEXEC);
  const std::string poison(kFileBytes, static_cast<char>(kPoison));
  Require(write(file, poison.data(), kFileBytes) == kFileBytes, kOutOfMemory,
          "the host has no memory left");
  return file;
}

void* Map(size_t bytes) {
  static const int file = PoisonedFile();
  constexpr int kPrivate = MAP_PRIVATE | MAP_NORESERVE;
  void* start = mmap(nullptr, bytes, PROT_NONE, kPrivate | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  for (size_t done = 0; done < bytes; done += kFileBytes) {
    if (mmap(static_cast<char*>(start) + done, std::min(kFileBytes, bytes - done),
             PROT_READ | PROT_WRITE, kPrivate | MAP_FIXED, file, 0) == MAP_FAILED) {
      munmap(start, bytes);
      return nullptr;
    }
  }
  return start;
}

}  // namespace

void* AllocatePoisoned(size_t bytes) {
  if (bytes >= kMappedFrom) return Map(bytes);
  void* start = nullptr;
  if (posix_memalign(&start, kAlignment, bytes) != 0) return nullptr;
  return std::memset(start, kPoison, bytes);
}

void FreePoisoned(void* start, size_t bytes) {
  if (bytes >= kMappedFrom) {
    munmap(start, bytes);
  } else {
    std::free(start);
  }
}

}  // namespace emulator
