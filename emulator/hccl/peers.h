// The links between the processes of one HCCL communicator. They are local sockets with no name in
// the file system, so a peer's exit is seen at once and leaves nothing behind.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace emulator {

class Socket {
 public:
  explicit Socket(int descriptor = -1) : descriptor_(descriptor) {}
  Socket(Socket&& other) : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Socket& operator=(Socket&& other) {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Socket() { close(descriptor_); }
  operator int() const { return descriptor_; }

 private:
  int descriptor_;
};

struct Message {
  int socket;
  uint32_t rank;  // of the other side
  // What the message is for. Both sides must agree on it, and it decides the payload's size.
  std::string label;
  std::string payload;
};

// Waits until all `ranks` have joined `meeting`. Returns a socket for each other rank.
std::vector<Socket> MeetPeers(const std::string& meeting, uint32_t rank, uint32_t ranks);

// Sends and receives all messages at once, in order for each peer. The caller must size the
// incoming payloads.
void Exchange(const std::vector<Message>& outgoing, std::vector<Message>& incoming);

}  // namespace emulator
