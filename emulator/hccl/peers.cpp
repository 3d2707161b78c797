#include "hccl/peers.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <span>
#include <thread>

#include "runtime/runtime.h"

namespace emulator {
namespace {

constexpr size_t kLabelBytes = 128;
constexpr int kPollMilliseconds = 10;

// One of HCCL's own timeouts, in seconds.
class Patience {
 public:
  Patience(const char* variable, int seconds) : variable_(variable), seconds_(seconds) {
    if (const char* text = std::getenv(variable); text && std::atoi(text) > 0) {
      seconds_ = std::atoi(text);
    }
  }

  void Check(uint32_t rank) const {
    Require(std::chrono::steady_clock::now() - start_ < std::chrono::seconds(seconds_),
            kHcclTimeout, "rank ", rank, " has not made this call within ", seconds_, " s (",
            variable_, ")");
  }

 private:
  const char* variable_;
  int seconds_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

struct Address : sockaddr_un {
  Address(const std::string& meeting, uint32_t rank) : sockaddr_un{AF_UNIX} {
    // The leading zero byte keeps the name out of the file system.
    Text("ascend-emulator-", meeting, "-", rank).copy(sun_path + 1, sizeof sun_path - 1);
  }
  operator const sockaddr*() const { return reinterpret_cast<const sockaddr*>(this); }
};

Socket NewSocket() { return Socket(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)); }

// An abstract socket name has no permissions, so any user could connect to it.
bool IsOwnUsers(int socket) {
  ucred peer;
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

// What is left to move in one direction on one socket.
struct Flow {
  struct Part {
    std::span<char> left;
    const char* label = nullptr;  // for an incoming label: its buffer, and its expected value
    const std::string* expected = nullptr;
  };

  uint32_t rank;
  std::deque<Part> parts;

  void Move(int socket, short direction) {
    auto& [left, label, expected] = parts.front();
    const ssize_t moved = direction == POLLOUT
                              ? send(socket, left.data(), left.size(), MSG_DONTWAIT | MSG_NOSIGNAL)
                              : recv(socket, left.data(), left.size(), MSG_DONTWAIT);
    if (moved < 0 && (errno == EAGAIN || errno == EINTR)) return;
    Require(moved > 0, kHcclPeerFailed, "rank ", rank, " has exited or closed the communicator");
    left = left.subspan(moved);
    if (!left.empty()) return;
    if (expected) {
      Require(label == *expected, kHcclBadArgument, "rank ", rank, " sends for ", label,
              ", but this rank receives for ", *expected);
    }
    parts.pop_front();
  }
};

}  // namespace

std::vector<Socket> MeetPeers(const std::string& meeting, uint32_t rank, uint32_t ranks) {
  const Patience patience("HCCL_CONNECT_TIMEOUT", 120);
  const Socket listener = NewSocket();
  Require(
      bind(listener, Address(meeting, rank), sizeof(Address)) == 0 && listen(listener, ranks) == 0,
      kHcclBadArgument, "cannot wait for peers as rank ", rank, ": ", std::strerror(errno));

  // Each rank connects to the lower ranks and sends its own rank.
  std::vector<Socket> sockets(ranks);
  for (uint32_t lower = 0; lower < rank; ++lower) {
    const Socket& peer = sockets[lower] = NewSocket();
    while (connect(peer, Address(meeting, lower), sizeof(Address)) != 0) {
      patience.Check(lower);
      std::this_thread::sleep_for(std::chrono::milliseconds(kPollMilliseconds));
    }
    Require(IsOwnUsers(peer) && send(peer, &rank, sizeof rank, MSG_NOSIGNAL) == sizeof rank,
            kHcclPeerFailed, "rank ", lower, " has exited or belongs to another user");
  }
  for (uint32_t higher = rank + 1; higher < ranks; ++higher) {
    while (sockets[higher] < 0) {
      patience.Check(higher);
      if (pollfd waiting{listener, POLLIN}; poll(&waiting, 1, kPollMilliseconds) <= 0) continue;
      Socket peer(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
      uint32_t caller;
      if (IsOwnUsers(peer) && recv(peer, &caller, sizeof caller, MSG_WAITALL) == sizeof caller) {
        Require(caller < ranks, kHcclBadArgument, "rank ", caller, " is not one of ", ranks);
        sockets[caller] = std::move(peer);
      }
    }
  }
  return sockets;
}

void Exchange(const std::vector<Message>& outgoing, std::vector<Message>& incoming) {
  const Patience patience("HCCL_EXEC_TIMEOUT", 1836);
  std::map<std::pair<int, short>, Flow> flows;
  std::deque<std::string> labels;
  const auto add = [&](const Message& message, short direction) {
    Flow& flow = flows[{message.socket, direction}];
    flow.rank = message.rank;
    std::string& label = labels.emplace_back(message.label);
    label.resize(kLabelBytes);
    flow.parts.push_back({label, label.c_str(), direction == POLLIN ? &message.label : nullptr});
    if (!message.payload.empty()) flow.parts.push_back({const_cast<std::string&>(message.payload)});
  };
  for (const Message& message : outgoing) add(message, POLLOUT);
  for (const Message& message : incoming) add(message, POLLIN);

  while (!flows.empty()) {
    patience.Check(flows.begin()->second.rank);
    std::vector<pollfd> waiting;
    for (const auto& [key, flow] : flows) waiting.push_back({key.first, key.second});
    poll(waiting.data(), waiting.size(), 100 * kPollMilliseconds);
    for (auto& [key, flow] : flows) flow.Move(key.first, key.second);
    std::erase_if(flows, [](const auto& entry) { return entry.second.parts.empty(); });
  }
}

}  // namespace emulator
