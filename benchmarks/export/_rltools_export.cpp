// Prints RLtools' own header for a network of INPUTS x 64 x 64 x OUTPUTS, as its `export_policy`
// does. Each layer's weights, by rows, and then its biases are read from the standard input.
#include <rl_tools/operations/cpu.h>

#include <rl_tools/nn/layers/dense/operations_generic.h>
#include <rl_tools/nn_models/mlp/operations_generic.h>
#include <rl_tools/nn_models/sequential/operations_generic.h>

#include <rl_tools/numeric_types/persist_code.h>
#include <rl_tools/containers/tensor/persist_code.h>
#include <rl_tools/nn/optimizers/adam/instance/persist_code.h>
#include <rl_tools/nn/layers/dense/persist_code.h>
#include <rl_tools/nn_models/mlp/persist_code.h>
#include <rl_tools/nn_models/sequential/persist_code.h>

#include <iostream>

namespace rlt = rl_tools;
using TI = rlt::devices::DefaultCPU::index_t;
using Function = rlt::nn::activation_functions::ActivationFunction;
using Config = rlt::nn_models::mlp::Configuration<rlt::numeric_types::Policy<float>, TI, OUTPUTS,
                                                  3, 64, Function::HIDDEN, Function::IDENTITY>;
using Chain = rlt::nn_models::sequential::Module<rlt::nn_models::mlp::BindConfiguration<Config>>;
using Model = rlt::nn_models::sequential::Build<rlt::nn::capability::Forward<>, Chain,
                                                rlt::tensor::Shape<TI, 1, 1, INPUTS>>;

template <typename Layer> void read(Layer &layer)
{
    using Spec = typename Layer::SPEC;
    for (TI k = 0; k < Spec::INPUT_DIM * Spec::OUTPUT_DIM; k++)
        std::cin >> layer.weights.parameters._data[k];
    for (TI k = 0; k < Spec::OUTPUT_DIM; k++) std::cin >> layer.biases.parameters._data[k];
}

int main()
{
    rlt::devices::DefaultCPU device;
    Model model;
    rlt::malloc(device, model);
    read(model.content.input_layer);
    read(model.content.hidden_layers[0]);
    read(model.content.output_layer);
    std::cout << rlt::save_code(device, model, "peer");
}
