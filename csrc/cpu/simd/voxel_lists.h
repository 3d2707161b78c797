// Lists the points of each occupied cell.
//
// Each cell has one thread as its owner, which sees all of its points. So the threads exchange only
// arrays that they read in order, and each writes to memory of its own.

// A bit for each row of the cloud.
class RowSet {
 public:
  explicit RowSet(int64_t rows) : words_(ceil_div(rows, 64)) {}

  void add(uint32_t row) { words_[row / 64] |= uint64_t{1} << row % 64; }
  void add(const RowSet& other) {
    for (size_t i = 0; i < words_.size(); ++i) words_[i] |= other.words_[i];
  }

  // Returns the size of the set. It must follow the last `add`, and come before any `rank`.
  int64_t count() {
    before_.resize(words_.size());
    uint32_t total = 0;
    for (size_t i = 0; i < words_.size(); ++i)
      before_[i] = std::exchange(total, total + std::popcount(words_[i]));
    return total;
  }

  // How many rows of the set come before this one.
  uint32_t rank(uint32_t row) const {
    return before_[row / 64] + std::popcount(words_[row / 64] & ~(~uint64_t{0} << row % 64));
  }

 private:
  std::vector<uint64_t> words_;
  std::vector<uint32_t> before_;
};

// One owner's cells, with ids of its own, in the order of their first points.
class OwnedCells {
 public:
  // `points` of the rows have this owner. Up to `most` cells are kept, with `max_points` each.
  OwnedCells(int64_t rows, int64_t points, int64_t most)
      : most_(std::min(most, points)),
        first_rows_(most_ + 1),
        lengths_(most_ + 1),
        members_(points + 1),
        firsts_(rows) {}

  template <class Key>
  void collect(std::span<const Key> keys, const KeyShare<Key> share, uint32_t max_points) {
    uint32_t *const first_rows = first_rows_.get(), *const lengths = lengths_.get();
    std::fill_n(lengths, most_, 0);
    lengths[most_] = max_points;
    const uint32_t most = most_;
    FirstComeIds<Key> table(most);
    Member* member = members_.get();
    constexpr uint32_t kBlock = 2048;
    for (uint32_t first = 0; first < keys.size(); first += kBlock) {
      uint32_t hashes[kBlock], places[kBlock], ids[kBlock];
      size_t count = 0;
      for (uint32_t at = 0; at < std::min<size_t>(kBlock, keys.size() - first);
           at += share.kAtOnce) {
        for (uint64_t bits = share.select(&keys[first + at], hashes + at); bits; bits &= bits - 1)
          places[count++] = at + std::countr_zero(bits);
      }
      uint32_t next = table.count();
      table.number(ids, {places, count}, &keys[first], hashes);
      for (size_t i = 0; i < count; ++i) {
        const uint32_t id = ids[i], row = first + places[i], is_kept = lengths[id] < max_points;
        lengths[id] += is_kept;
        first_rows[next] = row, next = std::max(next, std::min(id + 1, most));
        *member = {row, id}, member += is_kept;
      }
    }
    count_ = table.count(), kept_ = member - members_.get();
    for (const uint32_t row : first_rows_of_cells()) firsts_.add(row);
  }

  // Writes `kept()` members, sorted by voxel and then by row. Returns how many have a voxel below
  // `voxels`. A voxel's number is its first row's rank among `all_firsts`.
  int64_t list(Member* sorted, const RowSet& all_firsts, int64_t voxels) const {
    struct Cursor {
      uint32_t at, voxel;
    };
    const Scratch<Cursor> scratch(count_);
    Cursor* const cursors = scratch.get();
    uint32_t start = 0, listed = 0;
    for (uint32_t id = 0, count = count_; id < count; ++id) {
      cursors[id] = {start, all_firsts.rank(first_rows_[id])};
      start += lengths_[id];
      if (cursors[id].voxel < voxels) listed = start;
    }
    for (const auto [row, id] : std::span(members_.get(), kept_))
      sorted[cursors[id].at++] = {row, cursors[id].voxel};
    return listed;
  }

  std::span<const uint32_t> first_rows_of_cells() const { return {first_rows_.get(), count_}; }
  const RowSet& firsts() const { return firsts_; }
  uint32_t length(int64_t id) const { return lengths_[id]; }
  int64_t kept() const { return kept_; }

 private:
  const uint32_t most_;
  uint32_t count_ = 0, kept_ = 0;
  const Scratch<uint32_t> first_rows_, lengths_;  // a spare entry takes the cells left out
  const Scratch<Member> members_;                 // by row, with ids for voxels
  RowSet firsts_;
};

// A key packs x, y and z into separate bits, so that unpacking it needs no division.
struct KeyFields {
  explicit KeyFields(const VoxelGrid& grid)
      : y(width(grid.sides[0])), z(y + width(grid.sides[1])), end(z + width(grid.sides[2])) {}
  static int width(uint32_t side) { return std::bit_width(side - 1); }

  void unpack(uint64_t key, int32_t* zyx) const {
    zyx[0] = key >> z, zyx[1] = (key >> y) & ((1 << (z - y)) - 1), zyx[2] = key & ((1 << y) - 1);
  }

  const int y, z, end;  // their first bits
};

template <class Key>
int64_t list_voxels_by(const MemberLists& lists, const Array& cells, const Array& counts,
                       const Array& xyz, const VoxelGrid& grid, int64_t max_points) {
  const int64_t rows = xyz.sizes[0], room = cells.sizes[0];
  const int32_t threads = std::min<int64_t>(threads_for(4.0 * rows), kMostLists);
  const KeyFields fields(grid);
  const int64_t padded = KeyShare<Key>::kAtOnce * ceil_div(rows, KeyShare<Key>::kAtOnce);
  const Scratch<Key> keys(padded);
  std::fill(keys.get() + rows, keys.get() + padded, -1);
  locate_points(xyz, grid,
                [=, keys = keys.get()](int64_t first, int64_t count, Cells x, Cells y, Cells z)
                    ALWAYS_INLINE {
                      using Keys = Vec<Key, kPointsAtOnce>;
                      const Keys packed = __builtin_convertvector(x, Keys) |
                                          __builtin_convertvector(y, Keys) << fields.y |
                                          __builtin_convertvector(z, Keys) << fields.z;
                      std::memcpy(keys + first, &packed, count * sizeof(Key));
                    });

  std::optional<OwnedCells> owned[kMostLists];
  const auto on_each_thread = [&](auto work) {
    threads == 1 ? work(0) : run_workers(threads, work);
  };
  const Key salt = std::chrono::steady_clock::now().time_since_epoch().count();
  on_each_thread([&](int64_t owner) {
    const KeyShare<Key> share(salt, owner, threads);
    int64_t points = 0;
    uint32_t hashes[share.kAtOnce];
    for (int64_t row = 0; row < padded; row += share.kAtOnce)
      points += std::popcount(share.select(&keys[row], hashes));
    owned[owner].emplace(rows, points, room);
    owned[owner]->template collect<Key>({keys.get(), size_t(padded)}, share,
                                        std::min(max_points, rows));
  });

  RowSet firsts(rows);
  std::fill_n(lists.spans, kMostLists, MemberSpan{});
  for (int32_t owner = 0, begin = 0; owner < threads; begin += owned[owner++]->kept())
    firsts.add(owned[owner]->firsts()), lists.spans[owner].begin = begin;
  const int64_t voxels = std::min(firsts.count(), room);

  int32_t *const kept = counts.as<int32_t>(), *const zyx = cells.as<int32_t>();
  on_each_thread([&](int64_t thread) {
    MemberSpan& span = lists.spans[thread];
    span.end = span.begin + owned[thread]->list(lists.members + span.begin, firsts, voxels);
    // The results are shared out by voxel, since the owners' voxels alternate.
    const int64_t first = voxels * thread / threads, end = voxels * (thread + 1) / threads;
    const auto voxel_of = [&](uint32_t row) { return firsts.rank(row); };
    for (const auto& owner : std::span(owned, threads)) {
      const auto first_rows = owner->first_rows_of_cells();
      const auto id_of = [&](int64_t voxel) {
        return std::ranges::lower_bound(first_rows, voxel, {}, voxel_of) - first_rows.begin();
      };
      const KeyFields own_fields = fields;  // which no store can then change
      for (int64_t id = id_of(first), last = id_of(end); id < last; ++id) {
        const int64_t voxel = voxel_of(first_rows[id]);
        own_fields.unpack(keys[first_rows[id]], zyx + 3 * voxel);
        kept[voxel] = owner->length(id);
      }
    }
  });
  std::fill(kept + voxels, kept + room, 0);
  std::fill(zyx + 3 * voxels, zyx + 3 * room, -1);
  return voxels;
}

int64_t list_voxels(const MemberLists& lists, const Array& cells, const Array& counts,
                    const Array& xyz, const VoxelGrid& grid, int64_t max_points) {
  // The top bit marks a point outside the grid.
  const auto list = KeyFields(grid).end < 32 ? list_voxels_by<uint32_t> : list_voxels_by<uint64_t>;
  return list(lists, cells, counts, xyz, grid, max_points);
}
