// The gradients of deform_conv2d. A slab is a range of channels in one offset group. A task owns
// one slab in a subset of the images and walks their tiles in order, so no sum has two writers.

template <class F>
class DeformSlabs {
 public:
  DeformSlabs(const DeformationGradients& wanted, const Deformation& call, const Array& grad,
              const Array& weight, WideSums<F> by_weight, int64_t most_channels)
      : wanted_(wanted),
        call_(call),
        grad_(grad),
        weight_(weight),
        by_weight_(by_weight),
        group_inputs_(weight.sizes[3]),
        group_outputs_(weight.sizes[4]),
        pitch_(in_whole_vectors<F>(most_channels)),
        map_size_((call.cells() + 1) * pitch_),
        sampler_(call, pitch_),
        map_(map_size_),
        grad_map_(map_size_),
        samples_(pitch_ * kTileWidth<F>),
        grads_(std::min(grad.sizes[1], (pitch_ / group_inputs_ + 2) * group_outputs_) *
               kTileWidth<F>),
        carries_(call.cells() + 1, pitch_) {}

  struct Task {
    int64_t batch, offset_group, slab;
    int64_t begin, end;  // channels
  };

  void run(const Task& task, int64_t image) {
    const int64_t channels = task.end - task.begin, height = call_.input.sizes[2];
    std::fill_n(map_.get(), map_size_, 0);
    std::fill_n(grad_map_.get(), map_size_, 0);
    carries_.start(grad_map_.get(), 0, call_.cells() + 1);
    for (int64_t y = 0; y < height && call_.cells(); ++y) {
      read_row(map_.get(), pitch_, call_.input, image, task.begin, channels, y);
    }
    for (int64_t first = 0; first < call_.pixels(); first += kTileWidth<F>) {
      run_tile(task, image, first, std::min<int64_t>(kTileWidth<F>, call_.pixels() - first));
    }
    if (!wanted_.input || !call_.cells()) return;
    carries_.finish(0, call_.cells());
    with_storage_of<F>(grad_.dtype, [&]<class T>() {
      copy_matrix(map_plane<T>(*wanted_.input, image, task.begin),
                  Matrix<F>{grad_map_.get(), 1, pitch_}, channels, call_.cells());
    });
  }

 private:
  void run_tile(const Task& task, int64_t image, int64_t first, int64_t count) {
    const int64_t first_output = task.begin / group_inputs_ * group_outputs_;
    const int64_t outputs = ceil_div(task.end, group_inputs_) * group_outputs_ - first_output;
    if (count < kTileWidth<F>) std::fill_n(grads_.get(), outputs * kTileWidth<F>, 0);
    with_storage_of<F>(grad_.dtype, [&]<class T>() {
      if (outputs == 0) return;
      copy_matrix(Matrix<F>{grads_.get(), kTileWidth<F>, 1},
                  map_plane<T>(grad_, image, first_output).from(0, first), outputs, count);
    });
    const auto grads = [&](int64_t group) {
      return &grads_[(group * group_outputs_ - first_output) * kTileWidth<F>];
    };
    const auto rows = [&](int64_t channel) {
      return &samples_[(channel - task.begin) * kTileWidth<F>];
    };

    sampler_.move_to(image, first, count);
    for (int64_t tap = 0; tap < call_.taps(); ++tap) {
      sampler_.aim(task.offset_group, tap);
      if (wanted_.weight) {
        sampler_.gather(samples_.get(), map_.get(), pitch_, pitch_);
        const WideSums<F> sums = by_weight_.from(task.batch * weight_.numel());
        for_groups(task.begin, task.end, group_inputs_, [&](auto group, auto c, auto depth) {
          const int64_t row = tap * grad_.sizes[1] + group * group_outputs_;
          add_tile_dots(sums.from((row - group) * group_inputs_ + c), group_inputs_, grads(group),
                        rows(c), group_outputs_, depth, count);
        });
      }
      if (wanted_.input || wanted_.offset || wanted_.mask) {
        std::fill_n(samples_.get(), pitch_ * kTileWidth<F>, 0);
        for_groups(task.begin, task.end, group_inputs_, [&](auto group, auto c, auto depth) {
          const F* const weights = weight_.as<F>() + (tap * call_.channels() + c) * group_outputs_;
          add_deep_tile_product(rows(c), weights, group_outputs_, grads(group), depth,
                                group_outputs_, count);
        });
        sampler_.scatter(grad_map_.get(), carries_, part(wanted_.offset, task.slab),
                         part(wanted_.mask, task.slab), samples_.get(), map_.get(), pitch_);
      }
    }
  }

  static F* part(const std::optional<Array>& parts, int64_t index) {
    return parts ? parts->template as<F>() + parts->numel() / parts->sizes[0] * index : nullptr;
  }

  const DeformationGradients& wanted_;
  const Deformation& call_;
  const Array &grad_, &weight_;
  const WideSums<F> by_weight_;
  const int64_t group_inputs_, group_outputs_, pitch_, map_size_;
  TileSampler<F> sampler_;
  Scratch<F> map_, grad_map_, samples_, grads_;
  RowCarries<F> carries_;
};

template <class F>
void deform_slabs(const DeformationGradients& wanted, const Deformation& call, const Array& grad,
                  const Array& weight) {
  const int64_t shared = call.channels_per_offset(), slabs = wanted.slabs, batches = wanted.batches;
  const int64_t per_batch = call.offset_groups() * slabs;
  const double per_pixel = weight.numel() / 4.0 + call.taps() * (call.channels() + 8.0);
  const int64_t threads = threads_for(per_pixel * call.images() * call.pixels());
  std::vector<double> rests(std::is_same_v<F, double> && wanted.weight ? wanted.weight->numel()
                                                                       : 0);
  const WideSums<F> by_weight{wanted.weight ? wanted.weight->as<double>() : nullptr,
                              rests.empty() ? nullptr : rests.data()};
  parallel_workers(batches * per_batch, threads, [&](TaskQueue& queue) {
    DeformSlabs<F> worker(wanted, call, grad, weight, by_weight, ceil_div(shared, slabs));
    for (int64_t task; queue.take(task);) {
      const int64_t batch = task / per_batch, group = task % per_batch / slabs, slab = task % slabs;
      const auto edge = [&](int64_t slab) { return group * shared + shared * slab / slabs; };
      for (int64_t image = batch; image < call.images(); image += batches) {
        worker.run({batch, group, slab, edge(slab), edge(slab + 1)}, image);
      }
    }
  });
}

void deform_conv2d_backward(const DeformationGradients& wanted, const Deformation& call,
                            const Array& grad, const Array& weight) {
  if (call.images() == 0) return;
  (grad.dtype == Dtype::kFloat64 ? deform_slabs<double> : deform_slabs<float>)(wanted, call, grad,
                                                                               weight);
}
