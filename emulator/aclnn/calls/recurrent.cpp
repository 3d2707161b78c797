// LSTM and GRU layers, and the LSTM cell. As in CANN, dropout between layers is ignored.
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tanh_backward.h>

#include "aclnn/legacy.h"

namespace emulator {
namespace {

constexpr Allowed kValues = kF16 | kF32, kOptional = kSame.Optional();

struct StepGradients {
  Tensor of_input_gates, of_hidden_gates;
  Tensors of_state;  // excludes the gradient that flows through the hidden gates
};

// One time step. `step` returns the values that CANN saves for the backward, in CANN's order.
struct Cell {
  Tensors (*step)(const Tensor& input_gates, const Tensor& hidden_gates, const Tensors& state);
  StepGradients (*backward)(const Tensors& kept, const Tensors& state, const Tensors& grads);
  size_t state_in_kept, state_size;
};

Tensors LstmStep(const Tensor& input_gates, const Tensor& hidden_gates, const Tensors& state) {
  const Tensors gates = input_gates.add(hidden_gates).chunk(4, 1);
  const Tensor input = gates[0].sigmoid(), forget = gates[1].sigmoid(), fresh = gates[2].tanh(),
               output = gates[3].sigmoid();
  const Tensor cell = forget.mul(state[1]).addcmul(input, fresh), squashed = cell.tanh();
  return {input, fresh, forget, output, output.mul(squashed), cell, squashed};
}

StepGradients LstmStepBackward(const Tensors& kept, const Tensors& state, const Tensors& grads) {
  const Tensor &input = kept[0], &fresh = kept[1], &forget = kept[2], &output = kept[3],
               &squashed = kept[6];
  const Tensor of_cell = at::tanh_backward(grads[0].mul(output), squashed).add(grads[1]);
  const Tensor of_gates = at::cat({at::sigmoid_backward(of_cell.mul(fresh), input),
                                   at::sigmoid_backward(of_cell.mul(state[1]), forget),
                                   at::tanh_backward(of_cell.mul(input), fresh),
                                   at::sigmoid_backward(grads[0].mul(squashed), output)},
                                  1);
  return {of_gates, of_gates, {of_cell.new_zeros(of_cell.sizes()), of_cell.mul(forget)}};
}

Tensors GruStep(const Tensor& input_gates, const Tensor& hidden_gates, const Tensors& state) {
  const Tensors now = input_gates.chunk(3, 1), before = hidden_gates.chunk(3, 1);
  const Tensor reset = now[0].add(before[0]).sigmoid(), update = now[1].add(before[1]).sigmoid();
  const Tensor fresh = now[2].addcmul(reset, before[2]).tanh();
  return {reset, update, fresh, before[2], fresh.lerp(state[0], update)};
}

StepGradients GruStepBackward(const Tensors& kept, const Tensors& state, const Tensors& grads) {
  const Tensor &reset = kept[0], &update = kept[1], &fresh = kept[2], &recalled = kept[3];
  const Tensor of_state = grads[0].mul(update);
  const Tensor of_fresh = at::tanh_backward(grads[0].sub(of_state), fresh);
  const Tensor of_reset = at::sigmoid_backward(of_fresh.mul(recalled), reset);
  const Tensor of_update = at::sigmoid_backward(grads[0].mul(state[0].sub(fresh)), update);
  return {at::cat({of_reset, of_update, of_fresh}, 1),
          at::cat({of_reset, of_update, of_fresh.mul(reset)}, 1),
          {of_state}};
}

constexpr Cell kLstm{LstmStep, LstmStepBackward, 4, 2}, kGru{GruStep, GruStepBackward, 4, 1};

Tensor WidenedOrZeros(const Tensor& tensor, at::IntArrayRef shape, const Tensor& like) {
  return tensor.defined() ? Widened(tensor) : like.new_zeros(shape, at::kFloat);
}

// On an NPU, packed sequences keep their padding: [time * batch, features].
Tensor Unpacked(const Tensor& rows, const Tensor& batch_sizes) {
  return batch_sizes.defined() && rows.defined() && rows.dim() == 2
             ? rows.unflatten(0, {batch_sizes.size(0), -1})
             : rows;
}

// A stack of layers, each of one or two passes over time. Passes are counted across layers.
struct Network {
  Cell cell;
  Tensor input;
  Tensors parameters;
  Tensors first_state;        // each [passes, batch, hidden]; absent means zeros
  std::vector<Tensors> kept;  // for each value of a step and each pass, [time, batch, hidden]
  bool has_bias;
  int64_t layers, directions;
  bool batch_first;
  bool reversed = false;  // whether the first pass of each layer runs backwards in time
  // [time, batch, 1]: 0 after a sequence's end, where its state is unchanged and its output is 0.
  Tensor running = {};

  int64_t Passes() const { return layers * directions; }
  int64_t Place(int64_t pass, int64_t which) const { return pass * (has_bias ? 4 : 2) + which; }
  Tensor Weight(int64_t pass, int64_t which) const {
    return which < 2 || has_bias ? Widened(parameters[Place(pass, which)]) : Tensor();
  }
  Tensor TimeFirst(const Tensor& tensor) const {
    return batch_first ? tensor.transpose(0, 1) : tensor;
  }
  int64_t Steps() const { return TimeFirst(input).size(0); }
  int64_t Time(int64_t pass, int64_t step) const {
    return pass % directions == reversed ? step : Steps() - 1 - step;
  }

  Tensor WhileRunning(int64_t time, const Tensor& value, const Tensor& otherwise) const {
    return running.defined() ? value * running[time] + otherwise * (1 - running[time]) : value;
  }

  Tensor WhileRunning(int64_t time, const Tensor& value) const {
    return running.defined() ? value * running[time] : value;
  }

  Network WithLengths(const Tensor& batch_sizes) const {
    Network network = *this;
    if (batch_sizes.defined()) {
      network.running =
          (batch_sizes.unsqueeze(1) > at::arange(input.size(1))).unsqueeze(2).to(at::kFloat);
    }
    return network;
  }

  void Check(bool needs_kept) const {
    RequireArgument(input.dim() == 3, "input has rank ", input.dim());
    RequireArgument(layers > 0 && std::ssize(parameters) == Place(Passes(), 0), parameters.size(),
                    " parameters do not make ", layers, " layers");
    RequireArgument(first_state.empty() || first_state.size() == cell.state_size, "hx has ",
                    first_state.size(), " tensors");
    for (const Tensors& values : kept) {
      RequireArgument(!needs_kept || std::ssize(values) == Passes(), "a list of gates has ",
                      values.size(), " tensors where ", Passes(), " are needed");
    }
  }

  Tensors OfPass(const Tensors& states, int64_t pass) const {
    const Ints shape = {Passes(), TimeFirst(input).size(1), parameters[1].size(1)};
    Tensors state;
    for (size_t i = 0; i < cell.state_size; ++i) {
      state.push_back(WidenedOrZeros(states.empty() ? Tensor() : states[i], shape, input)[pass]);
    }
    return state;
  }

  Tensors KeptAt(int64_t pass, int64_t step) const {
    Tensors values;
    for (const Tensors& passes : kept) values.push_back(Widened(passes[pass][Time(pass, step)]));
    return values;
  }

  Tensors StateIn(const Tensors& values) const {
    const auto first = values.begin() + cell.state_in_kept;
    return {first, first + cell.state_size};
  }

  void Forward(bool keeps, const Tensor& out, const Tensors& last_state) const {
    Tensor sequence = Widened(TimeFirst(input));
    Tensors outputs;
    for (int64_t pass = 0; pass < Passes(); ++pass) {
      const Tensor input_gates = at::linear(sequence, Weight(pass, 0), Weight(pass, 2));
      const Tensor weight = Weight(pass, 1), bias = Weight(pass, 3);
      Tensors state = OfPass(first_state, pass), hidden(Steps());
      for (int64_t step = 0; step < Steps(); ++step) {
        const int64_t time = Time(pass, step);
        Tensors values = cell.step(input_gates[time], at::linear(state[0], weight, bias), state);
        hidden[time] = WhileRunning(time, values[cell.state_in_kept]);
        for (size_t i = 0; i < state.size(); ++i) {
          Tensor& next = values[cell.state_in_kept + i];
          next = WhileRunning(time, next, state[i]);
        }
        for (size_t i = 0; keeps && i < kept.size(); ++i) Store(kept[i][pass][time], values[i]);
        state = StateIn(values);
      }
      for (size_t i = 0; i < state.size(); ++i) Store(last_state[i][pass], state[i]);
      outputs.push_back(at::stack(hidden));
      if (std::ssize(outputs) == directions) sequence = at::cat(std::exchange(outputs, {}), 2);
    }
    Store(TimeFirst(out), sequence);
  }

  // Stores the gradients of a pass's first state and parameters, and returns the input's gradient.
  Tensor PassBackward(int64_t pass, const Tensor& sequence, const Tensor& grad, Tensors of_state,
                      const Tensors& of_first_state, const Tensors& of_parameters) const {
    Tensors of_gates[2] = {Tensors(Steps()), Tensors(Steps())}, hidden(Steps());
    const Tensor weight = Weight(pass, 1);
    for (int64_t step = Steps() - 1; step >= 0; --step) {
      const int64_t time = Time(pass, step);
      const Tensors state = step == 0 ? OfPass(first_state, pass) : StateIn(KeptAt(pass, step - 1));
      Tensors of_step = of_state;
      of_step[0] = of_step[0].add(grad[time]);
      StepGradients gradients = cell.backward(KeptAt(pass, step), state, of_step);
      gradients.of_state[0] = gradients.of_state[0].addmm(gradients.of_hidden_gates, weight);
      for (size_t i = 0; i < of_state.size(); ++i) {
        of_state[i] = WhileRunning(time, gradients.of_state[i], of_state[i]);
      }
      of_gates[0][time] = WhileRunning(time, gradients.of_input_gates);
      of_gates[1][time] = WhileRunning(time, gradients.of_hidden_gates);
      hidden[time] = state[0];
    }
    for (size_t i = 0; i < of_state.size(); ++i) Store(of_first_state[i][pass], of_state[i]);
    const Tensor operands[2] = {sequence.flatten(0, 1), at::cat(hidden)};
    for (int which = 0; which < 2; ++which) {
      const Tensor rows = at::cat(of_gates[which]);
      Store(of_parameters[Place(pass, which)], rows.t().mm(operands[which]));
      if (has_bias) Store(of_parameters[Place(pass, which + 2)], rows.sum(0));
    }
    return at::stack(of_gates[0]).matmul(Weight(pass, 0));
  }

  void Backward(const Tensor& grad, const Tensors& of_last_state, const Tensor& of_input,
                const Tensors& of_first_state, const Tensors& of_parameters) const {
    RequireArgument(of_parameters.size() == parameters.size(), "dparamsOut has ",
                    of_parameters.size(), " tensors for ", parameters.size(), " parameters");
    const Ints shape = {input.size(0), input.size(1), directions * parameters[1].size(1)};
    Tensor of_output = TimeFirst(WidenedOrZeros(grad, shape, input));
    for (int64_t first = Passes() - directions; first >= 0; first -= directions) {
      const at::TensorList hidden = kept[cell.state_in_kept];
      const Tensor sequence = Widened(
          first == 0 ? TimeFirst(input) : at::cat(hidden.slice(first - directions, directions), 2));
      const Tensors shares = of_output.chunk(directions, 2);
      of_output = sequence.new_zeros(sequence.sizes());
      for (int64_t pass = first; pass < first + directions; ++pass) {
        of_output.add_(PassBackward(pass, sequence, shares[pass - first],
                                    OfPass(of_last_state, pass), of_first_state, of_parameters));
      }
    }
    Store(TimeFirst(of_input), of_output);
  }
};

// The one layer and pass of a legacy operator. Its weights are [inputs, gates].
Network LegacyLstm(const LegacyCall& call, const Tensor& input_weight, const Tensor& hidden_weight,
                   const Tensor& bias, const Tensors& state, const Tensor& running) {
  const String& order = call.Attribute<String>("gate_order");
  Require(order == "ifjo" || order == "ifco", kNotModelled,
          "the emulator does not model the gate order ", order);
  const Tensor& x = call.Input(0);
  const Tensor input = x.dim() == 2 ? x.unsqueeze(0) : x,
               zeros = x.new_zeros({hidden_weight.size(1)});
  Network network{
      kLstm, input, {input_weight.t(), hidden_weight.t(), bias.defined() ? bias : zeros, zeros},
      {},    {},    true,
      1,     1,     false};
  for (const Tensor& part : state)
    network.first_state.push_back(part.reshape({1, input.size(1), -1}));
  network.reversed = call.Attribute<String>("direction") == "REDIRECTIONAL";
  // The mask repeats for each hidden unit. torch_npu passes a single zero for no mask.
  if (running.defined() && running.dim() == 3) network.running = Widened(running).narrow(2, 0, 1);
  network.Check(false);
  return network;
}

Tensors EmptyLike(const Tensors& tensors) {
  Tensors fresh;
  for (const Tensor& tensor : tensors)
    fresh.push_back(tensor.new_empty(tensor.sizes(), at::kFloat));
  return fresh;
}

// Returns y, h, c, the gates i, g, f and o, and tanh(c), each for every step.
Tensors LegacyForward(Network network) {
  const Tensor steps = network.first_state[0].expand({network.Steps(), -1, -1});
  const Tensors results = EmptyLike(Tensors(8, steps));
  for (const int place : {3, 4, 5, 6, 1, 2, 7}) network.kept.push_back({results[place]});
  network.Forward(true, results[0], EmptyLike(network.first_state));
  return results;
}

// Inputs 6 to 15 are h, c, the gradients of y, h and c, the four gates and tanh(c). Returns the
// gradients of both weights, the bias, x and the first h and c.
Tensors LegacyBackward(Network network, const LegacyCall& call) {
  for (const int place : {11, 12, 13, 14, 6, 7, 15}) network.kept.push_back({call.Input(place)});
  const Ints shape = network.first_state[0].sizes().vec();
  const Tensors of_parameters = EmptyLike(network.parameters),
                of_state = EmptyLike(network.first_state);
  const Tensor of_input = EmptyLike({network.input})[0];
  network.Backward(call.Input(8), {call.Input(9).reshape(shape), call.Input(10).reshape(shape)},
                   of_input, of_state, of_parameters);
  return {of_parameters[0].t(), of_parameters[1].t(), of_parameters[2], of_input,
          of_state[0],          of_state[1]};
}

// DynamicRNN has one weight, whose first rows are the input's.
Network JoinedLstm(const LegacyCall& call, const Tensor& running) {
  const Tensor& weight = call.Input(1);
  const int64_t features = call.Input(0).size(-1);
  return LegacyLstm(call, weight.slice(0, 0, features), weight.slice(0, features), call.Input(2),
                    {call.Input(4), call.Input(5)}, running);
}

}  // namespace

ACLNN(aclnnLSTM, Source("ops-nn/rnn/dynamic_rnn").Since(9, 0), In<kValues> input,
      InList<kSame> parameters, InList<kOptional> state, In<kI64.Optional()> batch_sizes,
      bool has_bias, int64_t layers, double /*dropout*/, bool train, bool bidirectional,
      bool batch_first, Out<kSame> out, Out<kSame.Rank(3)> hy, Out<kSame.Rank(3)> cy,
      OutList<kOptional> i, OutList<kOptional> g, OutList<kOptional> f, OutList<kOptional> o,
      OutList<kOptional> h, OutList<kOptional> c, OutList<kOptional> tanh_c) {
  const Tensor steps = Unpacked(input, batch_sizes);
  const Network network{kLstm,    steps,  parameters,        state,      {i, g, f, o, h, c, tanh_c},
                        has_bias, layers, 1 + bidirectional, batch_first};
  network.Check(train);
  return [=] { network.WithLengths(batch_sizes).Forward(train, out, {hy, cy}); };
}

ACLNN(aclnnLstmBackward, Source("ops-nn/rnn/single_layer_lstm_grad").Since(9, 0), In<kValues> input,
      InList<kSame> state, InList<kSame> parameters, In<kOptional> grad, In<kOptional> grad_hy,
      In<kOptional> grad_cy, InList<kSame> i, InList<kSame> g, InList<kSame> f, InList<kSame> o,
      InList<kSame> h, InList<kSame> c, InList<kSame> tanh_c, In<kI64.Optional()> batch_sizes,
      bool has_bias, int64_t layers, double /*dropout*/, bool /*train*/, bool bidirectional,
      bool batch_first, Bools /*mask*/, Out<kSame> grad_input, Out<kSame> grad_hx,
      Out<kSame> grad_cx, OutList<kSame> grad_parameters) {
  const Tensor steps = Unpacked(input, batch_sizes);
  const Network network{kLstm,    steps,  parameters,        state,      {i, g, f, o, h, c, tanh_c},
                        has_bias, layers, 1 + bidirectional, batch_first};
  network.Check(true);
  return [=] {
    network.WithLengths(batch_sizes)
        .Backward(Unpacked(grad, batch_sizes), {grad_hy, grad_cy},
                  Unpacked(grad_input, batch_sizes), {grad_hx, grad_cx}, grad_parameters);
  };
}

ACLNN(aclnnGRU, OnlyA2("ops-nn/rnn/gru").Since(9, 1), In<kValues> input, InList<kSame> parameters,
      In<kOptional> hx, In<kI64.Optional()> batch_sizes, bool has_bias, int64_t layers,
      double /*dropout*/, bool train, bool bidirectional, bool batch_first, Out<kSame> out,
      Out<kSame.Rank(3)> hy, OutList<kOptional> r, OutList<kOptional> z, OutList<kOptional> n,
      OutList<kOptional> hn, OutList<kOptional> h) {
  RequireArgument(!batch_sizes.defined(), "batchSizes must be null");
  const Network network{kGru,     input,  parameters,        {hx},       {r, z, n, hn, h},
                        has_bias, layers, 1 + bidirectional, batch_first};
  network.Check(train);
  return [=] { network.Forward(train, out, {hy}); };
}

ACLNN(aclnnGRUBackward, OnlyA2("ops-nn/rnn/gru_grad").Since(9, 1), In<kValues> input,
      InList<kSame> parameters, In<kSame> hx, In<kSame> grad, In<kSame> grad_hy, InList<kSame> r,
      InList<kSame> z, InList<kSame> n, InList<kSame> hn, InList<kSame> h,
      In<kI64.Optional()> batch_sizes, bool has_bias, int64_t layers, bool bidirectional,
      bool batch_first, Out<kSame> grad_input, Out<kSame> grad_hx, OutList<kSame> grad_parameters) {
  RequireArgument(!batch_sizes.defined(), "batchSizes must be null");
  const Network network{kGru,     input,  parameters,        {hx},       {r, z, n, hn, h},
                        has_bias, layers, 1 + bidirectional, batch_first};
  network.Check(true);
  return [=] { network.Backward(grad, {grad_hy}, grad_input, {grad_hx}, grad_parameters); };
}

ACLNN(aclnnThnnFusedLstmCell, OnlyA2("ops-nn/rnn/thnn_fused_lstm_cell").Since(9, 0),
      In<kValues.Rank(2)> input_gates, In<kSame.Rank(2)> hidden_gates, In<kSame.Rank(2)> cx,
      In<kOptional.Rank(1)> input_bias, In<kOptional.Rank(1)> hidden_bias, Out<kSame> hy,
      Out<kSame> cy, Out<kSame> gates) {
  RequireArgument(input_bias.defined() == hidden_bias.defined(), "only one bias is given");
  RequireShape(input_gates, {cx.size(0), 4 * cx.size(1)});
  RequireShape(hidden_gates, input_gates.sizes());
  return [=] {
    Tensor biased = Widened(input_gates);
    if (input_bias.defined()) biased = biased.add(input_bias).add(hidden_bias);
    const Tensors kept = LstmStep(biased, hidden_gates, {Tensor(), cx});
    Store(hy, kept[4]);
    Store(cy, kept[5]);
    Store(gates, at::cat({kept[0], kept[2], kept[1], kept[3]}, 1));
  };
}

ACLNN(aclnnThnnFusedLstmCellBackward, OnlyA2("ops-nn/rnn/thnn_fused_lstm_cell_grad").Since(9, 0),
      In<kValues.Rank(2).Optional()> grad_hy, In<kValues.Rank(2).Optional()> grad_cy,
      In<kValues.Rank(2)> cx, In<kSame> cy, In<kSame> gates, bool has_bias, Out<kSame> grad_gates,
      Out<kSame> grad_cx, Out<kOptional> grad_bias) {
  RequireShape(gates, {cx.size(0), 4 * cx.size(1)});
  return [=] {
    const Tensors gate = Widened(gates).chunk(4, 1);
    const StepGradients gradients = LstmStepBackward(
        {gate[0], gate[2], gate[1], gate[3], Tensor(), cy, Widened(cy).tanh()}, {Tensor(), cx},
        {WidenedOrZeros(grad_hy, cx.sizes(), cx), WidenedOrZeros(grad_cy, cx.sizes(), cx)});
    Store(grad_gates, gradients.of_input_gates);
    Store(grad_cx, gradients.of_state[1]);
    if (has_bias) Store(grad_bias, gradients.of_input_gates.sum(0));
  };
}

// The legacy operators: ops-nn/rnn/dynamic_rnn and dynamic_rnnv2. Their prototypes lack bfloat16,
// but torch_npu passes bfloat16 to them on purpose.
LEGACY(DynamicRNN, kCoreFloats) { return LegacyForward(JoinedLstm(call, call.OptionalInput(3))); }

LEGACY(DynamicRNNGrad, kCoreFloats) {
  Tensors gradients = LegacyBackward(JoinedLstm(call, call.OptionalInput(16)), call);
  gradients[1] = at::cat({gradients[0], gradients[1]});
  return {gradients.begin() + 1, gradients.end()};
}

LEGACY(DynamicRNNV2, kCoreFloats) {
  return LegacyForward(LegacyLstm(call, call.Input(1), call.Input(2), call.OptionalInput(3),
                                  {call.Input(5), call.Input(6)}, call.OptionalInput(4)));
}

LEGACY(DynamicRNNV2Grad, kCoreFloats) {
  return LegacyBackward(LegacyLstm(call, call.Input(1), call.Input(2), {},
                                   {call.Input(4), call.Input(5)}, call.OptionalInput(16)),
                        call);
}

}  // namespace emulator
