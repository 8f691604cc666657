"""Write the spectra that simulated.ini and joint.ini fit: the built-in library, with noise."""

import json
from pathlib import Path

import numpy as np

import bilby_kilonova as bk

TRUTH = {"luminosity_distance": 40.0, "theta_jn": 0.9, "mass_dynamical": 0.02, "mass_wind": 0.015}
VELOCITIES = {"velocity_dynamical": 0.2, "velocity_wind": 0.15}

rng = np.random.default_rng(1)
folder = Path("outdir_simulated")
folder.mkdir(exist_ok=True)
model = bk.KilonovaModel(bk.load_model("analytic"), redshift=0.009)
wavelength = np.linspace(3500, 23000, 2000)
for night, time in enumerate((0.7, 1.5, 3.5, 7.0), 1):
    flux = np.interp(wavelength, model.wavelength, model.flux(TRUTH | VELOCITIES, time))
    error = np.full(len(flux), flux.mean() / 20)
    observed = rng.normal(flux, error)
    np.savetxt(folder / f"night{night}.dat", np.column_stack([wavelength, observed, error]))
(folder / "truth.json").write_text(json.dumps(TRUTH))
