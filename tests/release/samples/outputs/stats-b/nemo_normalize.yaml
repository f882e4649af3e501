# For the preprocessor. NeMo's own code accepts fixed_mean and fixed_std only at batch size 1.
normalize:
  fixed_mean: [-5.37217599e+00, -3.86965974e+00, -2.65824476e+00, -1.67948532e+00]
  fixed_std: [3.61001776e-01, 2.98198850e-01, 2.14000362e-01, 1.66957638e-01]
