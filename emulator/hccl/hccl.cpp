// HCCL between processes. Each call is a list of the pieces that this rank sends and receives.
#include <third_party/hccl/inc/hccl/hccl.h>
#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <span>
#include <vector>

#include "hccl/peers.h"
#include "races/streams.h"
#include "runtime/events.h"
#include "runtime/runtime.h"

namespace emulator {
namespace {

struct Communicator {
  static constexpr char kKind[] = "HcclComm";

  std::string name;
  uint32_t rank;
  int device;
  std::vector<Socket> sockets;

  uint32_t ranks() const { return sockets.size(); }
};

// A communicator is owned jointly by its handle and by the graphs that use it.
using SharedCommunicator = std::shared_ptr<const Communicator>;

const SharedCommunicator& Shared(HcclComm handle) {
  HandleSerial(handle, Communicator::kKind);
  return *static_cast<SharedCommunicator*>(handle);
}

using Combine = void (*)(HcclReduceOp, void* into, const void* from, size_t bytes);

template <typename Number>
void CombineAs(HcclReduceOp op, void* into, const void* from, size_t bytes) {
  auto* totals = static_cast<Number*>(into);
  const auto* values = static_cast<const Number*>(from);
  for (size_t i = 0; i < bytes / sizeof(Number); ++i) {
    const Number a = totals[i], b = values[i];
    if (op == HCCL_REDUCE_SUM) totals[i] = a + b;
    if (op == HCCL_REDUCE_PROD) totals[i] = a * b;
    if (op == HCCL_REDUCE_MAX) totals[i] = a > b || a != a ? a : b;
    if (op == HCCL_REDUCE_MIN) totals[i] = a < b || a != a ? a : b;
  }
}

struct DataType {
  const char* name;
  size_t width;
  Combine combine = nullptr;  // set for the types that hccl.h lists for reductions
};

DataType Describe(HcclDataType dtype) {
  switch (dtype) {
    case HCCL_DATA_TYPE_INT8:
      return {"int8", 1, CombineAs<int8_t>};
    case HCCL_DATA_TYPE_INT16:
      return {"int16", 2, CombineAs<int16_t>};
    case HCCL_DATA_TYPE_INT32:
      return {"int32", 4, CombineAs<int32_t>};
    case HCCL_DATA_TYPE_INT64:
      return {"int64", 8, CombineAs<int64_t>};
    case HCCL_DATA_TYPE_FP16:
      return {"float16", 2, CombineAs<c10::Half>};
    case HCCL_DATA_TYPE_BFP16:
      return {"bfloat16", 2, CombineAs<c10::BFloat16>};
    case HCCL_DATA_TYPE_FP32:
      return {"float32", 4, CombineAs<float>};
    case HCCL_DATA_TYPE_UINT8:
      return {"uint8", 1};
    case HCCL_DATA_TYPE_UINT16:
      return {"uint16", 2};
    case HCCL_DATA_TYPE_UINT32:
      return {"uint32", 4};
    case HCCL_DATA_TYPE_UINT64:
      return {"uint64", 8};
    case HCCL_DATA_TYPE_FP64:
      return {"float64", 8};
    default:
      throw Refusal(kNotModelled, Text("the emulator does not model HCCL's dtype ", dtype));
  }
}

// `count` elements, from element `first` of a buffer.
struct Elements {
  const void* buffer;
  uint64_t first;
  uint64_t count;
  HcclDataType dtype;

  size_t bytes() const { return count * Describe(dtype).width; }
  char* start() const {
    return static_cast<char*>(const_cast<void*>(buffer)) + first * Describe(dtype).width;
  }
};

// The work of one call, or of a group of calls.
class Transfer {
 public:
  // The pieces that follow belong to this call. With `op`, pieces with the same destination are
  // reduced.
  void Begin(const std::string& call, HcclComm handle, std::optional<HcclReduceOp> op = {}) {
    current_ = {Shared(handle), call, op};
    Require(own().device == CurrentDevice(), kHcclBadArgument, "the communicator is for device ",
            own().device, " but the current device is ", CurrentDevice());
    Require(!op || *op <= HCCL_REDUCE_MIN, kHcclBadArgument, "there is no such reduction");
  }

  const Communicator& own() const { return *current_.communicator; }

  void RequireRank(uint32_t rank) const {
    Require(rank < own().ranks(), kHcclBadArgument, "rank ", rank, " is not one of ",
            own().ranks());
  }

  void Send(uint32_t to, const Elements& elements) { sends_.push_back(MakePiece(to, elements)); }
  void Receive(uint32_t from, const Elements& place) {
    receives_.push_back(MakePiece(from, place));
  }

  void operator()(Event& event) const {
    // Read everything before writing anything, because a call may work in place.
    std::vector<Message> outgoing, incoming;
    std::vector<std::string> to_self;
    size_t read = 0, written = 0;
    for (const Piece& piece : sends_) {
      std::string payload(piece.Memory(), piece.elements.bytes());
      read += payload.size();
      event.Touch("what it sends", Access::kRead).Add(piece.Memory(), payload.size());
      if (piece.IsLocal()) {
        to_self.push_back(std::move(payload));
      } else {
        outgoing.push_back(piece.ToMessage(std::move(payload)));
      }
    }
    for (const Piece& piece : receives_) {
      if (!piece.IsLocal())
        incoming.push_back(piece.ToMessage(std::string(piece.elements.bytes(), 0)));
    }
    Exchange(outgoing, incoming);

    size_t locals = 0, remotes = 0;
    for (const Piece& piece : receives_) {
      const std::string& payload =
          piece.IsLocal() ? to_self.at(locals++) : incoming[remotes++].payload;
      Require(payload.size() == piece.elements.bytes(), kHcclBadArgument,
              "this rank sends itself another count than it receives");
      event.Touch("what it receives", Access::kWrite).Add(piece.Memory(), payload.size());
      // Every rank reduces in the order of the ranks, so all get the same bits.
      if (piece.call.op && piece.rank > 0) {
        Describe(piece.elements.dtype)
            .combine(*piece.call.op, piece.Memory(), payload.data(), payload.size());
      } else {
        written += payload.copy(piece.Memory(), payload.size());
      }
    }
    event.what = events::Collective{read, written};
  }

 private:
  struct Call {
    SharedCommunicator communicator;
    std::string name;
    std::optional<HcclReduceOp> op;
  };

  struct Piece {
    Call call;
    uint32_t rank;
    Elements elements;

    bool IsLocal() const { return rank == call.communicator->rank; }

    char* Memory() const {
      if (elements.count == 0) return const_cast<char*>("");
      const int device =
          RequireDeviceMemory(elements.start(), elements.bytes(), kHcclBadArgument, "a buffer");
      Require(device == call.communicator->device, kHcclBadArgument, "a buffer is on device ",
              device, " but the communicator is for device ", call.communicator->device);
      return elements.start();
    }

    Message ToMessage(std::string payload) const {
      constexpr const char* kOps[] = {" (sum)", " (product)", " (max)", " (min)"};
      const std::string label = Text(call.name, call.op ? kOps[*call.op] : "", " of ",
                                     elements.count, " ", Describe(elements.dtype).name);
      return {call.communicator->sockets[rank], rank, label, std::move(payload)};
    }
  };

  Piece MakePiece(uint32_t rank, const Elements& elements) const {
    RequireRank(rank);
    const DataType dtype = Describe(elements.dtype);
    Require(!current_.op || dtype.combine, kHcclBadArgument, "HCCL does not reduce ", dtype.name);
    return {current_, rank, elements};
  }

  Call current_;
  std::vector<Piece> sends_, receives_;
};

// The calls between HcclGroupStart and HcclGroupEnd, which make progress together.
struct Group {
  int depth = 0;
  Transfer transfer;
  std::set<aclrtStream> streams;
};

thread_local Group group;

template <typename Body>
HcclResult HcclEntry(const char* call, Body body) {
  return static_cast<HcclResult>(Entry(call, body));
}

template <typename Plan>
HcclResult Communicate(const char* call, aclrtStream stream, Plan plan) {
  return HcclEntry(call, [&] {
    Transfer alone;
    plan(group.depth > 0 ? group.transfer : alone);
    if (group.depth > 0) {
      group.streams.insert(stream);
    } else {
      Issue(call, stream, std::move(alone));
    }
  });
}

// `plan` says what this rank exchanges with one rank. It is called for every rank, including this
// one.
template <typename Plan>
HcclResult Collective(const char* call, HcclComm handle, aclrtStream stream,
                      std::optional<HcclReduceOp> op, Plan plan) {
  return Communicate(call, stream, [&](Transfer& transfer) {
    transfer.Begin(call, handle, op);
    for (uint32_t rank = 0; rank < transfer.own().ranks(); ++rank) plan(transfer, rank);
  });
}

HcclResult PointToPoint(const char* call, std::span<const HcclSendRecvItem> items, HcclComm handle,
                        aclrtStream stream) {
  return Communicate(call, stream, [&](Transfer& transfer) {
    transfer.Begin("a send", handle);
    for (const HcclSendRecvItem& item : items) {
      const Elements elements{item.buf, 0, item.count, item.dataType};
      if (item.sendRecvType == HCCL_SEND) {
        transfer.Send(item.remoteRank, elements);
      } else {
        transfer.Receive(item.remoteRank, elements);
      }
    }
  });
}

// Returns the part of a buffer that belongs to `rank`, for the calls with the suffix V.
Elements Share(const void* buffer, const void* counts, const void* firsts, uint32_t rank,
               HcclDataType dtype) {
  return {buffer, static_cast<const uint64_t*>(firsts)[rank],
          static_cast<const uint64_t*>(counts)[rank], dtype};
}

void RequireDistinctDevices(const Communicator& own) {
  std::vector<Message> outgoing;
  for (uint32_t rank = 0; rank < own.ranks(); ++rank) {
    if (rank == own.rank) continue;
    const std::string label = Text("a communicator of ", own.ranks(), " ranks");
    outgoing.push_back({own.sockets[rank], rank, label, Text(own.device)});
  }
  std::vector<Message> incoming = outgoing;
  Exchange(outgoing, incoming);
  for (const Message& message : incoming) {
    Require(message.payload != Text(own.device), kHcclBadArgument, "ranks ", own.rank, " and ",
            message.rank, " are both on device ", own.device, ": each rank needs its own");
  }
}

}  // namespace

extern "C" {

HcclResult HcclGetRootInfo(HcclRootInfo* root) {
  return HcclEntry(__func__, [&] {
    std::random_device random;
    *root = {};
    Text(std::hex, random(), random(), random(), random()).copy(root->internal, 32);
  });
}

HcclResult HcclCommInitRootInfoConfig(uint32_t ranks, const HcclRootInfo* root, uint32_t rank,
                                      const HcclCommConfig* config, HcclComm* handle) {
  return HcclEntry(__func__, [&] {
    Require(rank < ranks, kHcclBadArgument, "rank ", rank, " is not one of ", ranks);
    Require(ranks <= kDeviceCount, kHcclBadArgument, ranks,
            " ranks need as many devices, and the "
            "emulator has ",
            kDeviceCount);
    const std::string meeting(root->internal, strnlen(root->internal, 32));
    const auto own = std::make_shared<Communicator>(
        Communicator{config && *config->hcclCommName ? config->hcclCommName : meeting, rank,
                     CurrentDevice(), MeetPeers(meeting, rank, ranks)});
    RequireDistinctDevices(*own);
    OpenHandle(*handle = new SharedCommunicator(own), Communicator::kKind);
  });
}

HcclResult HcclCommInitRootInfo(uint32_t ranks, const HcclRootInfo* root, uint32_t rank,
                                HcclComm* handle) {
  return HcclCommInitRootInfoConfig(ranks, root, rank, nullptr, handle);
}

HcclResult HcclCommDestroy(HcclComm handle) {
  return HcclEntry(__func__, [&] {
    CloseHandle(handle, Communicator::kKind);
    delete static_cast<SharedCommunicator*>(handle);
  });
}

HcclResult HcclGetCommName(HcclComm handle, char* name) {
  return HcclEntry(__func__, [&] { std::strcpy(name, Shared(handle)->name.c_str()); });
}

// There are no asynchronous errors: each call returns its own failure.
HcclResult HcclGetCommAsyncError(HcclComm, HcclResult* error) { return *error = HCCL_SUCCESS; }
uint32_t HcclGetCommConfigCapability() { return HCCL_COMM_CONFIG_RESERVED; }
HcclResult HcclSetConfig(HcclConfig, HcclConfigValue) { return HCCL_SUCCESS; }

HcclResult HcclGroupStart() {
  return HcclEntry(__func__, [] { ++group.depth; });
}

HcclResult HcclGroupEnd() {
  return HcclEntry(__func__, [] {
    Require(group.depth > 0, kHcclBadArgument, "no group was started");
    if (--group.depth > 0) return;
    Group ended = std::exchange(group, {});
    if (ended.streams.empty()) return;
    // The calls run as one, on the first of their streams, so they synchronize all those streams.
    const auto lane = [](aclrtStream stream) { return races::LaneOf(OnStream("", stream)); };
    const aclrtStream first = *ended.streams.begin();
    for (const aclrtStream each : ended.streams)
      races::Follow(lane(first), races::Mark(lane(each)));
    Issue("HcclGroupEnd", first, std::move(ended.transfer));
    for (const aclrtStream each : ended.streams)
      races::Follow(lane(each), races::Mark(lane(first)));
  });
}

HcclResult HcclAllReduce(void* from, void* to, uint64_t count, HcclDataType dtype, HcclReduceOp op,
                         HcclComm handle, aclrtStream stream) {
  return Collective(__func__, handle, stream, op, [&](Transfer& transfer, uint32_t rank) {
    transfer.Send(rank, {from, 0, count, dtype});
    transfer.Receive(rank, {to, 0, count, dtype});
  });
}

HcclResult HcclReduce(void* from, void* to, uint64_t count, HcclDataType dtype, HcclReduceOp op,
                      uint32_t root, HcclComm handle, aclrtStream stream) {
  return Collective(__func__, handle, stream, op, [&](Transfer& transfer, uint32_t rank) {
    transfer.RequireRank(root);
    if (rank == root) transfer.Send(root, {from, 0, count, dtype});
    if (transfer.own().rank == root) transfer.Receive(rank, {to, 0, count, dtype});
  });
}

HcclResult HcclBroadcast(void* buffer, uint64_t count, HcclDataType dtype, uint32_t root,
                         HcclComm handle, aclrtStream stream) {
  return Collective(__func__, handle, stream, {}, [&](Transfer& transfer, uint32_t rank) {
    transfer.RequireRank(root);
    if (transfer.own().rank == root) transfer.Send(rank, {buffer, 0, count, dtype});
    if (rank == root) transfer.Receive(root, {buffer, 0, count, dtype});
  });
}

HcclResult HcclScatter(void* from, void* to, uint64_t count, HcclDataType dtype, uint32_t root,
                       HcclComm handle, aclrtStream stream) {
  return Collective(__func__, handle, stream, {}, [&](Transfer& transfer, uint32_t rank) {
    transfer.RequireRank(root);
    if (transfer.own().rank == root) transfer.Send(rank, {from, rank * count, count, dtype});
    if (rank == root) transfer.Receive(root, {to, 0, count, dtype});
  });
}

HcclResult HcclAllGather(void* from, void* to, uint64_t count, HcclDataType dtype, HcclComm handle,
                         aclrtStream stream) {
  return Collective(__func__, handle, stream, {}, [&](Transfer& transfer, uint32_t rank) {
    transfer.Send(rank, {from, 0, count, dtype});
    transfer.Receive(rank, {to, rank * count, count, dtype});
  });
}

HcclResult HcclAllGatherV(void* from, uint64_t count, void* to, const void* counts,
                          const void* firsts, HcclDataType dtype, HcclComm handle,
                          aclrtStream stream) {
  return Collective(__func__, handle, stream, {}, [&](Transfer& transfer, uint32_t rank) {
    transfer.Send(rank, {from, 0, count, dtype});
    transfer.Receive(rank, Share(to, counts, firsts, rank, dtype));
  });
}

HcclResult HcclReduceScatter(void* from, void* to, uint64_t count, HcclDataType dtype,
                             HcclReduceOp op, HcclComm handle, aclrtStream stream) {
  return Collective(__func__, handle, stream, op, [&](Transfer& transfer, uint32_t rank) {
    transfer.Send(rank, {from, rank * count, count, dtype});
    transfer.Receive(rank, {to, 0, count, dtype});
  });
}

HcclResult HcclReduceScatterV(void* from, const void* counts, const void* firsts, void* to,
                              uint64_t count, HcclDataType dtype, HcclReduceOp op, HcclComm handle,
                              aclrtStream stream) {
  return Collective(__func__, handle, stream, op, [&](Transfer& transfer, uint32_t rank) {
    transfer.Send(rank, Share(from, counts, firsts, rank, dtype));
    transfer.Receive(rank, {to, 0, count, dtype});
  });
}

HcclResult HcclAlltoAll(const void* from, uint64_t sent, HcclDataType sent_dtype, const void* to,
                        uint64_t received, HcclDataType received_dtype, HcclComm handle,
                        aclrtStream stream) {
  return Collective(__func__, handle, stream, {}, [&](Transfer& transfer, uint32_t rank) {
    transfer.Send(rank, {from, rank * sent, sent, sent_dtype});
    transfer.Receive(rank, {to, rank * received, received, received_dtype});
  });
}

HcclResult HcclAlltoAllV(const void* from, const void* sent_counts, const void* sent_firsts,
                         HcclDataType sent_dtype, const void* to, const void* received_counts,
                         const void* received_firsts, HcclDataType received_dtype, HcclComm handle,
                         aclrtStream stream) {
  return Collective(__func__, handle, stream, {}, [&](Transfer& transfer, uint32_t rank) {
    transfer.Send(rank, Share(from, sent_counts, sent_firsts, rank, sent_dtype));
    transfer.Receive(rank, Share(to, received_counts, received_firsts, rank, received_dtype));
  });
}

HcclResult HcclSend(void* from, uint64_t count, HcclDataType dtype, uint32_t rank, HcclComm handle,
                    aclrtStream stream) {
  const HcclSendRecvItem item{HCCL_SEND, from, count, dtype, rank};
  return PointToPoint(__func__, {&item, 1}, handle, stream);
}

HcclResult HcclRecv(void* to, uint64_t count, HcclDataType dtype, uint32_t rank, HcclComm handle,
                    aclrtStream stream) {
  const HcclSendRecvItem item{HCCL_RECV, to, count, dtype, rank};
  return PointToPoint(__func__, {&item, 1}, handle, stream);
}

HcclResult HcclBatchSendRecv(HcclSendRecvItem* items, uint32_t count, HcclComm handle,
                             aclrtStream stream) {
  return PointToPoint(__func__, {items, count}, handle, stream);
}

}  // extern "C"
}  // namespace emulator
