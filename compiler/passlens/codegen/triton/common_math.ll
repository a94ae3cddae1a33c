; The functions of NVIDIA's libdevice that most kernels need, as it defines them when denormals are flushed.

declare float @llvm.nvvm.ex2.approx.ftz.f(float)
declare float @llvm.nvvm.sqrt.approx.ftz.f(float)
declare float @llvm.nvvm.fabs.ftz.f(float)

define float @__nv_exp2f(float %x) alwaysinline nounwind {
  %y = call float @llvm.nvvm.ex2.approx.ftz.f(float %x)
  ret float %y
}

define float @__nv_sqrtf(float %x) alwaysinline nounwind {
  %y = call float @llvm.nvvm.sqrt.approx.ftz.f(float %x)
  ret float %y
}

define float @__nv_fabsf(float %x) alwaysinline nounwind {
  %y = call float @llvm.nvvm.fabs.ftz.f(float %x)
  ret float %y
}
