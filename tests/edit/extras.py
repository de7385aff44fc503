"""Jobs with the rarer sampling settings. tools/make_extras_expected.py makes expected/NAME.png for each."""

from edits import Edit

SMALL = (32, 16)
SHORT, LONG = Edit("krea2-negative", SMALL, steps=4), Edit("krea2-negative", SMALL, steps=12)
EDITING = Edit("klein-negative", (32, 32), references=((64, 64, 1),))
REDRAW = Edit("krea2", SMALL, steps=5, init=SMALL, strength=0.7)
MASK = "1,1,0,1,0,0,1,0,1,1,0,1"

# name: the job, and its further flags
EXTRAS = {
    "guidance-schedule": (SHORT, "--extra-sample-args guidance_schedule=1x1+6x2"),
    "projected": (SHORT, "--extra-sample-args apg_eta=0.2,apg_momentum=-0.5,apg_norm_threshold=10"),
    "image-guidance": (EDITING, "--img-cfg-scale 2.5"),
    "noise-level": (REDRAW, "--extra-sample-args strength_as_noise_level=true,force_first_sigma=1"),
    "seamless": (Edit("krea2", (40, 24), steps=1), "--circular"),
    "seamless-x": (Edit("klein", (32, 16), steps=1, references=((64, 64, 1),)), "--circularx"),
    "easycache": (LONG, "--cache-mode easycache --cache-option threshold=1.2"),
    "dbcache": (LONG, "--cache-mode dbcache --cache-option warmup=3,threshold=0.1,Fn=8"),
    "taylorseer": (
        LONG,
        f"--cache-mode taylorseer --cache-option warmup=0 --scm-mask {MASK} --scm-policy static",
    ),
    "spectrum": (LONG, "--cache-mode spectrum"),
}
