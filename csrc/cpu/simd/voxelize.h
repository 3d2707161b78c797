// Finds each point's cell, and copies listed points into their voxels.

using Cells = Vec<int32_t>;
constexpr int kPointsAtOnce = kLanes<float>;

// Calls `take(first, count, x, y, z)` for all points, a vector at a time. For a point outside the
// grid, x, y and z are all -1.
template <class Take>
void locate_points(const Array& xyz, const VoxelGrid grid, Take take) {
  using Floats = Vec<float>;
  const int64_t row_step = xyz.strides[0], axis_step = xyz.strides[1];
  parallel_ranges(xyz.sizes[0], 4, [=, data = xyz.as<const float>()](int64_t first, int64_t end) {
    const auto locate = [&](int64_t count) ALWAYS_INLINE {
      Floats quotients[3];
      Cells is_inside = splat<Cells>(-1), cells[3];
      UNROLL for (int axis = 0; axis < 3; ++axis) {
        const float* const column = data + first * row_step + axis * axis_step;
        const Floats values = generate<Floats>(
            [&](int lane) ALWAYS_INLINE { return column[(lane < count ? lane : 0) * row_step]; });
        quotients[axis] = (values - grid.lows[axis]) / grid.sizes[axis];
        // Taking the minimum first also turns NaN into a position outside the grid.
        const Floats side = splat<Floats>(grid.sides[axis]);
        quotients[axis] = smaller(quotients[axis], side);
        cells[axis] = __builtin_convertvector(quotients[axis] >= 0 ? quotients[axis] : side, Cells);
        is_inside &= (cells[axis] - grid.sides[axis]) >> 31;
      }
      take(first, count, cells[0] | ~is_inside, cells[1] | ~is_inside, cells[2] | ~is_inside);
    };
    for (; first + kPointsAtOnce <= end; first += kPointsAtOnce) locate(kPointsAtOnce);
    if (first < end) locate(end - first);
  });
}

void voxel_cells(const Array& cells, const Array& xyz, const VoxelGrid& grid) {
  int32_t* const out = cells.as<int32_t>();
  locate_points(xyz, grid,
                [out](int64_t first, int64_t count, Cells x, Cells y, Cells z) ALWAYS_INLINE {
                  int32_t* row = out + 3 * first;
                  UNROLL for (int lane = 0; lane < count; ++lane, row += 3) {
                    row[0] = z[lane], row[1] = y[lane], row[2] = x[lane];
                  }
                });
}

// Copies the rows of voxels [first, end) into `zeros`, kChunk bytes at a time. A row has at least
// kChunk bytes. Returns the members of later voxels.
template <int kChunk>
std::span<const Member> place_rows(char* zeros, int64_t first, int64_t end, int64_t slots,
                                   const char* points, int64_t rows, int64_t bytes,
                                   std::span<const Member> members) {
  const Member *member = members.data(), *const past = member + members.size();
  for (int64_t previous = -1, slot = 0; member < past && member->voxel < end; ++member) {
    const int64_t row = member->row, voxel = member->voxel;
    // The address is an integer, since that member's row has not been checked yet.
    const uintptr_t ahead = reinterpret_cast<uintptr_t>(points) +
                            member[std::min<int64_t>(48, past - member - 1)].row * bytes;
    __builtin_prefetch(reinterpret_cast<void*>(ahead));
    __builtin_prefetch(reinterpret_cast<void*>(ahead + bytes - 1));
    slot = (slot + 1) & -int64_t{voxel == previous}, previous = voxel;  // a branch would mispredict
    if (row >= rows || voxel < first || slot >= slots)
      throw std::out_of_range("fill_voxels: members must come from list_voxels");
    char* const target = zeros + ((voxel - first) * slots + slot) * bytes;
    const char* const source = points + row * bytes;
    std::memcpy(target, source, kChunk);
    for (int64_t at = bytes - kChunk; at > 0; at -= kChunk)
      std::memcpy(target + at, source + at, kChunk);
  }
  return {member, past};
}

// Writes zeros. At these sizes, memset would use a string instruction that is slow to start.
void clear(char* bytes, int64_t count) {
  Vec<float> zeros{};
  asm("" : "+m"(zeros));  // keeps the compiler from turning the loop into a memset
  int64_t at = 0;
  for (; at + 4 * VECTOR_BYTES <= count; at += 4 * VECTOR_BYTES) {
    UNROLL for (int i = 0; i < 4; ++i) store_bits(bytes + at + i * VECTOR_BYTES, zeros);
  }
  std::memset(bytes + at, 0, count - at);
}

void fill_voxels(const Array& voxels, const Array& points, const MemberLists& lists) {
  if (voxels.numel() == 0) return;
  int64_t bytes = points.sizes[1];
  with_float_type(points.dtype, [&]<class T>() { bytes *= sizeof(T); });
  const auto place = bytes < 16 ? place_rows<4> : place_rows<16>;
  const int64_t count = voxels.sizes[0], slots = voxels.sizes[1], rows = points.sizes[0];

  // A block of voxels stays in the cache while it is cleared and filled. A large result is then
  // streamed out, in multiples of 32 voxels so that it writes whole cache lines.
  const int64_t voxel_bytes = slots * bytes, fitting = ceil_div(8192, voxel_bytes);
  const bool streams = count * voxel_bytes >= 4 << 20 && fitting > 1;
  const int64_t step = streams ? 32 * ceil_div(fitting, 32) : fitting;
  // The first voxels have the most points, so the threads take a few blocks at a time.
  const int64_t task_voxels = fitting > 1 ? 32 * step : 1;
  parallel_workers(
      ceil_div(count, task_voxels), threads_for(count * voxel_bytes / 16.0), [&](TaskQueue& queue) {
        const Scratch<char> staging(streams ? step * voxel_bytes : 0);
        for (int64_t task; queue.take(task);) {
          int64_t first = task * task_voxels;
          std::span<const Member> rests[kMostLists];
          for (int i = 0; i < kMostLists; ++i) {
            const auto [begin, end] = lists.spans[i];
            Member* const past = lists.members + end;
            rests[i] = {
                std::ranges::lower_bound(lists.members + begin, past, first, {}, &Member::voxel),
                past};
          }
          for (const int64_t end = std::min(count, first + task_voxels); first < end;
               first += step) {
            const int64_t stop = std::min(end, first + step), size = (stop - first) * voxel_bytes;
            char* const target = voxels.as<char>() + first * voxel_bytes;
            char* const zeros = streams && can_stream(target, size) ? staging.get() : target;
            clear(zeros, size);
            for (auto& rest : rests) {
              if (!rest.empty())
                rest = place(zeros, first, stop, slots, points.as<char>(), rows, bytes, rest);
            }
            if (zeros != target) stream(target, zeros, size);
          }
        }
        finish_streams();
      });
}
