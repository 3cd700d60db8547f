//! What the recurrent families share.

use super::{Loader, Network};
use crate::error::{Result, try_with_capacity};
use crate::plan::{Activation, Convolution, Op, Value};

const MAX_TAPS: usize = 64;

impl Network<'_> {
    /// Convolves `value` with the weights called `name`, whose number of taps is under `key`.
    pub fn convolve(
        &mut self,
        layer: Loader,
        [name, key]: [&str; 2],
        value: Value,
        activation: Option<Activation>,
    ) -> Result<()> {
        self.require_causal()?;
        let (len, channels) = (layer.integer(key, None, 2..=MAX_TAPS)?, value.width);
        let by_channel = layer.floats(&format!("{name}.weight"), &[len, channels])?;
        let mut taps = try_with_capacity(by_channel.len(), name)?;
        taps.extend((0..len).flat_map(|tap| by_channel[tap..].iter().step_by(len)));
        let mut convolution = Convolution {
            state: 0,
            channels,
            taps,
            activation,
        };
        convolution.state = self.plan.add_state(convolution.state_len());
        self.plan.push(Op::Convolve { value, convolution });
        Ok(())
    }
}
