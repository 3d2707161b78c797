// Gives each distinct key an id, in the order in which the keys first come.
//
// KeyRuns would need a second pass to find that order. A hash table finds it at once, and is faster
// than the sort. Its memory grows linearly with the number of keys.

// Shares out keys by their hash. A key whose top bit is set belongs to no share.
template <class Key>
class KeyShare {
 public:
  static constexpr int kAtOnce = 64;

  // No result depends on the hash. A fresh `salt` changes it, so no input is slow in every call.
  KeyShare(Key salt, Key index, Key shares) : salt_(salt), index_(index), shares_(shares) {}

  // A bit for each of kAtOnce keys that is in this share. A hash's high bits choose the slot.
  ALWAYS_INLINE uint64_t select(const Key* keys, uint32_t* hashes) const {
    constexpr int kBits = 8 * sizeof(Key);
    constexpr Key kGolden = 0x9e3779b97f4a7c15 >> (64 - kBits);
    uint64_t selected = 0;
    UNROLL for (int i = 0; i < kAtOnce; i += kLanes<Key>) {
      const auto key = load_bits<Vec<Key>>(keys + i);
      Vec<Key> hash = (key ^ salt_) * kGolden;
      hash = (hash ^ hash >> kBits / 2) * kGolden >> (kBits - 28);
      hash *= shares_;  // the whole part is the share
      selected |= uint64_t{lane_bits((hash >> 28 | (key >> (kBits - 1)) << 4) == index_)} << i;
      store_bits(hashes + i, __builtin_convertvector(hash << 4, Vec<uint32_t, kLanes<Key>>));
    }
    return selected;
  }

 private:
  const Key salt_, index_, shares_;
};

// The table of one share.
template <class Key>
class FirstComeIds {
 public:
  // Only the first `most` distinct keys are numbered. Later ones get the id `most`.
  explicit FirstComeIds(uint32_t most)
      : most_(most), slots_(3 * most + 1), table_(slots_), keys_(most + 2) {
    std::fill_n(table_.get(), slots_, 0);
  }

  // Sets `ids[i]` for the key and the hash at `places[i]`.
  void number(uint32_t* ids, std::span<const uint32_t> places, const Key* keys,
              const uint32_t* hashes) {
    uint32_t* const table = table_.get();
    Key* const known = keys_.get();
    const uint32_t most = most_, slots = slots_;
    uint32_t count = count_;
    // `ids` first holds each key's first slot.
    for (size_t i = 0; i < places.size(); ++i)
      __builtin_prefetch(table + (ids[i] = uint64_t{hashes[places[i]]} * slots >> 32), 0, 1);
    for (size_t i = 0; i < places.size(); ++i) {
      if (i + 16 < places.size()) __builtin_prefetch(known + table[ids[i + 16]]);
      // With this store an empty slot matches every key, so the search needs only one comparison.
      const Key key = known[0] = keys[places[i]];
      uint32_t at = ids[i];
      while (known[table[at]] != key) at = at + 1 == slots ? 0 : at + 1;
      // Whether a key is new cannot be predicted, so nothing branches on it.
      const uint32_t held = table[at], id = ids[i] = std::min(held - 1, count);
      if (count < most) table[at] = id + 1, known[count + 1] = key, count += held == 0;
    }
    count_ = count;
  }

  uint32_t count() const { return count_; }

 private:
  const uint32_t most_, slots_;
  const Scratch<uint32_t> table_;  // 0 in an empty slot, or an id plus 1
  const Scratch<Key> keys_;        // by what the table holds
  uint32_t count_ = 0;
};
