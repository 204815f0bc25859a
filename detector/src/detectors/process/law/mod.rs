//! Physical laws among electrical measurements.
//!
//! Training needs no names: the searches fit each template with a free scale, and [`validation`] keeps the candidates
//! whose residual is at the noise floor in every time block. The point list can also state sums; see [`stated`].

mod equation;
mod integral_search;
mod product_candidates;
mod product_search;
mod screening;
mod search_data;
mod shared_search;
pub mod stated;
mod sum_search;
mod validation;

use strum::Display;

pub use self::equation::{Equation, Operand, SumTerm};
pub use self::search_data::SearchData;
use self::validation::validate_law;
use super::relation::{Prediction, Relation};
use super::sample::SampleRow;
use super::signal::SignalId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum LawKind {
    /// S² = P² + Q².
    #[strum(to_string = "apparent power")]
    ApparentPower,
    /// S = √3·V·I or V·I, where S follows from P and Q.
    #[strum(to_string = "current")]
    Current,
    /// The same, where Q or the voltage is not measured. A power factor may stand in for Q.
    #[strum(to_string = "approximate current")]
    ApproximateCurrent,
    /// pf = P / S.
    #[strum(to_string = "power factor")]
    PowerFactor,
    /// dE/dt = P.
    #[strum(to_string = "energy")]
    Energy,
    /// An incomer and its feeders, or a total or mean and its phases.
    #[strum(to_string = "sum")]
    Sum,
    /// Two measurements of one quantity, such as a busbar's voltage or a network's frequency.
    #[strum(to_string = "shared quantity")]
    Shared,
    /// Two loads in a fixed ratio, such as the phases of one circuit.
    #[strum(to_string = "balance")]
    Balance,
    /// A regulated value and its setpoint.
    #[strum(to_string = "setpoint")]
    Setpoint,
}

impl LawKind {
    /// Returns false if the law rests on an assumption that the plant may cease to meet.
    pub fn is_exact(self) -> bool {
        !matches!(self, LawKind::Setpoint | LawKind::ApproximateCurrent | LawKind::Balance)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Law {
    pub kind: LawKind,
    pub target: SignalId,
    pub equation: Equation,
    /// The number of steps whose residuals are averaged before they are tested.
    pub window_steps: u8,
}

impl Law {
    pub fn new(kind: LawKind, target: SignalId, equation: Equation) -> Law {
        Law { kind, target, equation, window_steps: 1 }
    }

    #[inline]
    pub fn predict(&self, row: &impl SampleRow) -> Prediction {
        self.equation.predict(self.target, row)
    }

    pub fn compute_sensitivity(&self, signal: SignalId, row: &impl SampleRow) -> f64 {
        if signal == self.target { 1.0 } else { -self.equation.differentiate(self.target, signal, row) }
    }
}

/// Returns the laws that hold among the signals of `data`.
pub fn discover_laws(data: &SearchData) -> Vec<Relation> {
    let mut laws = shared_search::find_shared_quantities(data);
    let representatives = shared_search::select_representatives(data, &laws);
    let products = product_search::find_products(data, &representatives);
    // A pair within a product only approximates it, and would fail where the law holds.
    let is_approximation = |pair: &Relation| {
        let signals = pair.model.list_signals();
        products.iter().any(|product| signals.iter().all(|signal| product.model.list_signals().contains(signal)))
    };
    laws.retain(|pair| !is_approximation(pair));
    laws.extend(products);
    sum_search::remove_approximated_sums(data, &representatives, &mut laws);
    laws.extend(sum_search::find_sums(data, &representatives, &laws));
    laws.extend(integral_search::find_integrals(data));
    laws
}
