"""Fit the 4.4 d spectrum of AT2017gfo from Python."""

import bilby

import bilby_kilonova as bk

spectrum = bk.load_at2017gfo()[3]
model = bk.KilonovaModel(
    bk.load_model("analytic"), components=["dynamical", "wind"], redshift=0.0098
)
likelihood = bk.SpectralLikelihood([spectrum], model)
priors = bk.load_priors("at2017gfo")
priors["ebv"] = 0.11

result = bilby.run_sampler(
    likelihood, priors, sampler="adaptive_mc", sampling_seed=1, outdir="outdir_python"
)
print(result.posterior[result.search_parameter_keys].quantile([0.05, 0.5, 0.95]))
print(*model.notes, sep="\n")
result.plot_corner()
