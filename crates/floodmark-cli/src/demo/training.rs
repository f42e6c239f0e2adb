//! Teaches a network to tell three spirals apart, with two mistakes that real programs make.

use std::f32::consts::TAU;
use std::io::Write;

use super::matrix::{Matrix, Random};
use super::network::{Network, score};

const ARMS: usize = 3;
const STEPS: usize = 360;
const BATCH: usize = 128;
const VALIDATION_POINTS: usize = 12_000;

pub fn train() {
    let mut random = Random(0x2545_f491_4f6c_dd1d);
    let mut network = Network::new(&[3, 64, 64, ARMS], &mut random);
    let mut history = Vec::new();
    for step in 1..=STEPS {
        let (points, labels) = spirals(BATCH, &mut random);
        let activations = network.forward(points);
        let (loss, _, gradient) = score(&activations[activations.len() - 1], &labels);
        network.backward(&activations, gradient);
        // The first mistake: a log that keeps a whole hidden layer from every step.
        history.push(activations[1].values.clone());
        if step == 1 || step % 120 == 0 {
            let _ = writeln!(std::io::stdout(), "step {step:>3}  loss {loss:.3}");
        }
    }
    let accuracy = 100.0 * validate(&network, &mut random);
    let _ = writeln!(std::io::stdout(), "validation accuracy {accuracy:.1}%\n");
    std::hint::black_box(history);
}

/// The second mistake: the whole validation set goes through as one batch.
#[inline(never)]
fn validate(network: &Network, random: &mut Random) -> f32 {
    let (points, labels) = spirals(VALIDATION_POINTS, random);
    let activations = network.forward(points);
    score(&activations[activations.len() - 1], &labels).1
}

/// Each point is x, y and a constant that stands in for a bias.
fn spirals(count: usize, random: &mut Random) -> (Matrix, Vec<usize>) {
    let labels: Vec<usize> = (0..count).map(|index| index % ARMS).collect();
    let mut values = Vec::with_capacity(3 * count);
    for &arm in &labels {
        let radius = 0.55 + 0.45 * random.next();
        let angle = TAU * arm as f32 / ARMS as f32 + 4.0 * radius + 0.3 * random.next();
        values.extend([2.0 * radius * angle.cos(), 2.0 * radius * angle.sin(), 1.0]);
    }
    (Matrix { columns: 3, values }, labels)
}
