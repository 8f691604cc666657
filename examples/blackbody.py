import bilby
import numpy as np

import bilby_kilonova as bk


def blackbody(wavelength, time, temperature, radius):  # Å, days, K and cm; erg/s/cm²/Å at 10 pc
    return 3.93e-12 * radius**2 / wavelength**5 / np.expm1(1.4388e8 / (wavelength * temperature))


model = bk.KilonovaModel(bk.Function(blackbody), redshift=0.0098)
likelihood = bk.SpectralLikelihood(bk.load_at2017gfo()[0], model)
priors = {"temperature": bilby.prior.Uniform(2000, 10000), "luminosity_distance": 40}
priors["radius"] = bilby.prior.LogUniform(1e14, 1e16)
result = bilby.run_sampler(likelihood, priors, sampler="adaptive_mc", outdir="outdir_own")
