# For the preprocessor. NeMo's own code accepts fixed_mean and fixed_std only at batch size 1.
normalize:
  fixed_mean: [-5.36533634e+00, -3.84285565e+00, -2.64125316e+00, -1.68324617e+00]
  fixed_std: [3.64182811e-01, 2.84350000e-01, 2.17989966e-01, 1.59005987e-01]
