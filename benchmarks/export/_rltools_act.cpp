// One decision by RLtools' exported header, with the kernel that it has for Arm.
#include <rl_tools/operations/arm.h>

#include <rl_tools/nn/layers/dense/operations_arm/opt.h>
#include <rl_tools/nn_models/mlp/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>

#include "peer.h"

namespace rlt = rl_tools;
using Device = rlt::devices::DefaultARM;
template <typename Shape>
using Tensor = rlt::Tensor<rlt::tensor::Specification<float, peer::TYPE::TI, Shape, true>>;

static peer::TYPE::Buffer<false> buffer;

extern "C" void decide(float *observation, float *action)
{
    Device device;
    Device::SPEC::RANDOM::ENGINE<> rng;
    Tensor<peer::TYPE::INPUT_SHAPE> input;
    Tensor<peer::TYPE::OUTPUT_SHAPE> output;
    input._data = observation;
    output._data = action;
    rlt::evaluate(device, peer::module, input, output, buffer, rng);
}
