// Ops around a resource that keeps the very tensor it is given, as a careless library would.

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"

namespace tf = tensorflow;

struct Shelf : tf::ResourceBase {
  tf::Tensor item{tf::DT_FLOAT, {0}};
  std::string DebugString() const override { return "a shelf"; }
};

REGISTER_OP("NewShelf")
    .Output("shelf: resource")
    .Attr("container: string = ''")
    .Attr("shared_name: string")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape);
REGISTER_OP("SwapOnShelf")
    .Input("shelf: resource")
    .Input("item: float")
    .Output("previous: float")
    .Output("size: int64")
    .SetShapeFn(tf::shape_inference::UnknownShape);

struct SwapOnShelf : tf::OpKernel {
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* run) override {
    tf::core::RefCountPtr<Shelf> shelf;
    auto create = [](Shelf** made) { return *made = new Shelf, absl::OkStatus(); };
    auto handle = run->input(0).scalar<tf::ResourceHandle>()();
    OP_REQUIRES_OK(run, tf::LookupOrCreateResource<Shelf>(run, handle, &shelf, create));
    run->set_output(0, shelf->item);
    run->set_output(1, tf::Tensor(shelf->item.NumElements()));
    shelf->item = run->input(1);
  }
};

REGISTER_KERNEL_BUILDER(Name("NewShelf").Device("CPU"), tf::ResourceHandleOp<Shelf>);
REGISTER_KERNEL_BUILDER(Name("SwapOnShelf").Device("CPU"), SwapOnShelf);
