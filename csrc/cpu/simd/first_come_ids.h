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

  // A bit for each of kAtOnce keys that is in this share. A hash's high bits choose the bucket.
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

template <class Key>
class FirstComeIds {
 public:
  // Only the first `most` distinct keys are numbered. Later ones get the id `most`.
  explicit FirstComeIds(uint32_t most) : most_(most), size_(most / 5 + 1), buckets_(size_) {
    std::memset(static_cast<void*>(buckets_.get()), -1, size_ * sizeof(Bucket));
  }

  // Sets `ids[i]` for the key and the hash at `places[i]`. No key has all its bits set.
  void number(uint32_t* ids, std::span<const uint32_t> places, const Key* keys,
              const uint32_t* hashes) {
    constexpr size_t kAhead = 24;
    Bucket *const begin = buckets_.get(), *const end = begin + size_;
    const auto home = [=, size = uint64_t{size_}](size_t i)
                          ALWAYS_INLINE { return begin + (hashes[places[i]] * size >> 32); };
    for (size_t i = 0; i < std::min(kAhead, places.size()); ++i) __builtin_prefetch(home(i));
    const Key most = most_;
    Key next = next_;
    for (size_t i = 0; i < places.size(); ++i) {
      if (i + kAhead < places.size()) __builtin_prefetch(home(i + kAhead));
      const Key key = keys[places[i]];
      Bucket* bucket = home(i);
      unsigned slots;
      while (!(slots = bucket->slots_for(key))) [[unlikely]]
        bucket = bucket + 1 == end ? begin : bucket + 1;
      // Whether a key is new cannot be predicted, so nothing branches on it.
      const int slot = std::countr_zero(slots);
      const Key held = bucket->id(slot), id = ids[i] = std::min(held, next);
      if (next < most) bucket->set(slot, key, id), next += held == kFree;
    }
    next_ = next;
  }

  uint32_t count() const { return next_; }

 private:
  static constexpr Key kFree = ~Key{0};

  // Eight keys, and then their ids. The slots fill from the front.
  class Bucket {
   public:
    // A bit for each slot that has `key` or is free.
    ALWAYS_INLINE unsigned slots_for(Key key) const {
      unsigned slots = 0;
      UNROLL for (int i = 0; i < kSlots; i += kLanes<Key>) {
        const auto held = load_bits<Words>(words_ + i);
        slots |= lane_bits((held == key) | (held == kFree)) << i;
      }
      return slots % (1 << kSlots);
    }

    Key id(int slot) const { return words_[kSlots + slot]; }

    // Writes the whole bucket. The next key's search would wait for an address that depends on
    // `slot`.
    ALWAYS_INLINE void set(int slot, Key key, Key id) {
      UNROLL for (int i = 0; i < 2 * kSlots; i += kLanes<Key>) {
        const auto places = generate<Words>([=](int lane) ALWAYS_INLINE { return i + lane; });
        const Words fresh = places < kSlots ? splat<Words>(key) : splat<Words>(id);
        store_bits(words_ + i, places % kSlots == Key(slot) ? fresh : load_bits<Words>(words_ + i));
      }
    }

   private:
    using Words = Vec<Key>;
    static constexpr int kSlots = 8;
    Key words_[2 * kSlots];
  };

  const uint32_t most_, size_;
  const Scratch<Bucket> buckets_;
  uint32_t next_ = 0;
};
