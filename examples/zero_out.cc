// An op with an attribute: it keeps one element of its input and sets the others to zero.

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf = tensorflow;

REGISTER_OP("ZeroOut")
    .Input("values: T")
    .Output("zeroed: T")
    .Attr("T: {int32, float} = DT_INT32")
    .Attr("keep: int >= 0 = 0")
    .SetShapeFn(tf::shape_inference::UnchangedShape);

template <typename T>
struct ZeroOut : tf::OpKernel {
  int64_t keep;

  explicit ZeroOut(tf::OpKernelConstruction* setup) : OpKernel(setup) {
    OP_REQUIRES_OK(setup, setup->GetAttr("keep", &keep));
  }

  void Compute(tf::OpKernelContext* run) override {
    const tf::Tensor& values = run->input(0);
    OP_REQUIRES(run, keep < values.NumElements(),
                absl::InvalidArgumentError("keep is past the last element"));
    tf::Tensor* zeroed;
    OP_REQUIRES_OK(run, run->allocate_output(0, values.shape(), &zeroed));
    zeroed->flat<T>().setZero();
    zeroed->flat<T>()(keep) = values.flat<T>()(keep);
  }
};

REGISTER_KERNEL_BUILDER(Name("ZeroOut").Device("CPU").TypeConstraint<int32_t>("T"),
                        ZeroOut<int32_t>);
REGISTER_KERNEL_BUILDER(Name("ZeroOut").Device("CPU").TypeConstraint<float>("T"), ZeroOut<float>);
