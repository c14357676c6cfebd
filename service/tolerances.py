"""Every tolerance that a verdict rests on, with its reason. All are relative, so none depends on units.

Curvatures are eigenvalues of the Hessian scaled to a unit diagonal. A method's own parameters, such as the Wolfe
constants and its limits on work, stand in its module: they decide where a run ends, never what is said of that point.
"""

# The distance to a minimum that counts as there, if the request names none: six digits.
TOLERANCE = 1e-6
# Numbers closer than this may differ only by rounding: a few hundred units in the last place.
RESOLUTION = 1e-13
# The bound on rounding is of first order, so a change counts only from this many times that bound.
SIGNIFICANT = 8

# Rounding blurs eigenvalues by about 1e-15, so below this they are computed again, in the basis of their eigenvectors.
ILL_CONDITIONED = 1e-10
# Even then, this much is only rounding: the square of a singular value of 1e-14.
NULL_CURVATURE = 1e-28
# A curvature below minus this is more than the error of a point that lies just off the floor of a valley.
NEGATIVE_CURVATURE = 1e-6
# Above this least curvature, no valley can run obliquely to the axes.
UNCOUPLED = 0.01
# Over this many Newton steps, the slope must change as the Hessian predicts, to within this fraction. It has then
# changed sign, so a minimum lies between. x**3, x**4 and exp(-x) all give less than a third of the predicted change.
OVERSHOOT, DEPARTURE = 4, 0.5

# A value with a larger relative bound on its rounding has lost its fourth digit.
IMPRECISE = 1e-3
# A change of this many times what the start had shows a fall, or a rise, with no limit.
RUNAWAY = 1e10
# A variable that ends a degenerate run this many times as large as it began has run off.
GROWTH = 1e6
# A value this near its last has come to rounding; one this near has four digits, and the end is in sight.
SETTLED, NEARLY_SETTLED = 1e-11, 1e-4
# Squares of larger numbers overflow, and so a NaN there is no sign of a branch that is not taken.
HUGE = 1e140

# Slopes round a corner are sampled this close: about the root of the precision, as for a finite difference.
HULL_RADIUS = 1e-8
# What a reader of a history would call slight: a hundredth.
SLIGHT = 0.01

# A constraint may be violated by this share of its terms: thousands of times their rounding.
FEASIBLE = 1e-12
# Ten times that, so that every constraint which is met only within its tolerance is active.
ACTIVE = 1e-11
# Where all constraints are linear, they get this share of both: some fifty times their rounding.
LINEAR_SHARE = 0.01
# The slope of the Lagrangian may be this share of its terms. Multipliers are then right to about six digits.
STATIONARY = 1e-7
# With the function and each constraint scaled to a largest slope of 1, a linear solve leaves errors below this.
NEGLIGIBLE = 1e-11
# In those units, a smaller curvature or singular value may be the effect of that error.
FLAT = 1e-8
