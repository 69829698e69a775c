//! The tokens and dollars of a whole tree. A call reserves the most that it can use before it
//! leaves, so calls in parallel cannot overspend together.

use std::sync::Mutex;

use skep_shared::outcome::{Limit, LimitHit, Usage};
use tokio::sync::Notify;

use super::{ModelError, Price, Route};
use crate::lock;

/// The cap on a reply that has none, once the budget can no longer cover a whole window.
const NEAR_THE_END: u64 = 16_384;

/// What a turn may spend.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    /// Input and output tokens.
    pub max_tokens: Option<u64>,
    /// US dollars.
    pub max_cost: Option<f64>,
    /// What it spent before it was interrupted.
    pub spent: Usage,
}

/// The size of a call.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub price: Option<Price>,
    pub input: u64,
    /// The least output that is worth asking for.
    pub least: u64,
    /// The most output that it can have.
    pub most: u64,
    /// Whether the request has a cap of its own.
    pub capped: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Amount {
    tokens: u64,
    cost: f64,
}

impl Budget {
    /// Checks that this can be enforced for `routes`.
    pub fn check(&self, routes: &[Route]) -> Result<(), ModelError> {
        let Some(dollars) = self.max_cost else { return Ok(()) };
        if !(dollars.is_finite() && dollars >= 0.0) {
            return Err(ModelError::Invalid("--max-cost is a number of dollars".to_owned()));
        }
        match routes.iter().find(|route| route.settings.price.is_none()) {
            Some(route) => Err(ModelError::NoPrice(route.spec.name.clone())),
            None => Ok(()),
        }
    }

    /// The output that `demand` can have beside what others have `held`, and what bounds it.
    fn room(&self, demand: &Demand, held: Amount) -> (u64, Limit) {
        let taken = self.spent.tokens().saturating_add(held.tokens).saturating_add(demand.input);
        let by_tokens = self.max_tokens.map_or(u64::MAX, |max| max.saturating_sub(taken));
        let by_cost = self.max_cost.zip(demand.price).map_or(u64::MAX, |(max, price)| {
            let left = max - self.spent.cost.unwrap_or_default() - held.cost;
            price.output_for(left, demand.input).unwrap_or_default()
        });
        if by_tokens <= by_cost { (by_tokens, Limit::Tokens) } else { (by_cost, Limit::Cost) }
    }

    fn hit(&self, limit: Limit) -> LimitHit {
        let message = if limit == Limit::Tokens {
            let (max, spent) = (self.max_tokens.unwrap_or_default(), self.spent.tokens());
            format!("the limit of {max} tokens (--max-tokens) leaves no room after {spent}")
        } else {
            let [max, spent] = [self.max_cost, self.spent.cost].map(Option::unwrap_or_default);
            format!("the limit of ${max} (--max-cost) leaves no room after ${spent:.4}")
        };
        LimitHit { limit, message }
    }
}

/// A budget in use.
pub struct Ledger {
    state: Mutex<State>,
    released: Notify,
}

struct State {
    budget: Budget,
    held: Amount,
    calls: usize,
    /// Once one call is refused, all are: the tree stops as a whole.
    hit: Option<LimitHit>,
}

/// What is set aside for one call. Dropping it gives that back.
pub struct Reservation<'a> {
    ledger: &'a Ledger,
    amount: Amount,
    price: Option<Price>,
    /// The cap that the budget puts on the reply.
    pub clamp: Option<u64>,
}

impl Ledger {
    pub fn new(budget: Budget) -> Self {
        let state = State { budget, held: Amount::default(), calls: 0, hit: None };
        Self { state: Mutex::new(state), released: Notify::new() }
    }

    pub fn spent(&self) -> Usage {
        lock(&self.state).budget.spent
    }

    /// Sets `demand` aside. Waits while other calls hold what it needs, since they rarely use all.
    pub async fn reserve(&self, demand: Demand) -> Result<Reservation<'_>, LimitHit> {
        loop {
            let released = self.released.notified();
            if let Some(reservation) = self.try_reserve(demand)? {
                return Ok(reservation);
            }
            released.await;
        }
    }

    fn try_reserve(&self, demand: Demand) -> Result<Option<Reservation<'_>>, LimitHit> {
        let mut state = lock(&self.state);
        state.hit.clone().map_or(Ok(()), Err)?;
        let (room, limit) = state.budget.room(&demand, state.held);
        let enough = if demand.capped { demand.most } else { demand.most.min(NEAR_THE_END) };
        let output = match room {
            _ if room >= demand.most => demand.most,
            _ if room >= enough => enough,
            _ if state.calls > 0 => return Ok(None),
            _ if room >= demand.least => room,
            _ => return Err(state.exhaust(limit)),
        };
        let cost = demand.price.map_or(0.0, |price| price.at_most(demand.input, output));
        let amount = Amount { tokens: demand.input.saturating_add(output), cost };
        state.held.tokens += amount.tokens;
        state.held.cost += amount.cost;
        state.calls += 1;
        let clamp = (output < demand.most).then_some(output);
        Ok(Some(Reservation { ledger: self, amount, price: demand.price, clamp }))
    }
}

impl State {
    fn exhaust(&mut self, limit: Limit) -> LimitHit {
        self.hit.get_or_insert_with(|| self.budget.hit(limit)).clone()
    }
}

impl Reservation<'_> {
    /// Ends the budget if a reply under way has alone outgrown it, as where a server ignores caps.
    pub fn check(&self, so_far: &Usage) -> Result<(), LimitHit> {
        let (input, output) = (so_far.input_tokens, so_far.output_tokens);
        if input.saturating_add(output) <= self.amount.tokens {
            return Ok(());
        }
        let demand = Demand { price: self.price, input, least: output, most: output, capped: true };
        let mut state = lock(&self.ledger.state);
        match state.budget.room(&demand, Amount::default()) {
            (room, limit) if room < output => Err(state.exhaust(limit)),
            _ => Ok(()),
        }
    }

    /// Charges what the call used, and returns that with its cost.
    pub fn settle(self, mut usage: Usage) -> Usage {
        usage.cost = usage.cost.or(self.price.map(|price| price.of(&usage)));
        lock(&self.ledger.state).budget.spent += usage;
        usage
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.ledger.state);
        state.calls -= 1;
        state.held.tokens -= self.amount.tokens;
        // Rounding must not leave dust behind.
        state.held.cost = if state.calls == 0 { 0.0 } else { state.held.cost - self.amount.cost };
        self.ledger.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const CALL: Demand = Demand { price: None, input: 100, least: 16, most: 500, capped: true };

    fn ledger(max_tokens: u64) -> Ledger {
        Ledger::new(Budget { max_tokens: Some(max_tokens), ..Budget::default() })
    }

    fn used(input_tokens: u64, output_tokens: u64) -> Usage {
        Usage { input_tokens, output_tokens, ..Usage::default() }
    }

    #[tokio::test]
    async fn a_call_waits_for_what_another_holds_then_is_clamped_then_refused() {
        let ledger = ledger(1000);
        let first = ledger.reserve(CALL).await.unwrap();
        assert_eq!(first.clamp, None);
        let mut second = Box::pin(ledger.reserve(CALL));
        assert!((&mut second).now_or_never().is_none());

        first.settle(used(100, 400));
        let second = second.await.unwrap();
        assert_eq!(second.clamp, Some(400));
        second.settle(used(100, 300));
        assert_eq!(ledger.reserve(CALL).await.err().unwrap().limit, Limit::Tokens);
        assert!(ledger.reserve(Demand { input: 1, ..CALL }).await.is_err());
    }

    #[tokio::test]
    async fn a_reply_with_no_cap_gets_one_only_when_the_budget_is_near() {
        let demand = Demand { most: 100_000, capped: false, ..CALL };
        let ledger = ledger(150_000);
        let first = ledger.reserve(demand).await.unwrap();
        let second = ledger.reserve(demand).await.unwrap();
        assert_eq!([first.clamp, second.clamp], [None, Some(NEAR_THE_END)]);
    }

    #[tokio::test]
    async fn dollars_bound_the_reply_and_cached_input_has_its_own_price() {
        let price = toml::from_str("input = 1000\noutput = 2000\ncache_read = 100").ok();
        let spent = Usage { cost: Some(0.5), ..Usage::default() };
        let ledger = Ledger::new(Budget { max_cost: Some(1.0), spent, max_tokens: None });
        let call = ledger.reserve(Demand { price, ..CALL }).await.unwrap();
        assert_eq!(call.clamp, Some(200));
        let charged = call.settle(Usage { cache_read_tokens: 50, ..used(100, 200) });
        assert_eq!(charged.cost, Some(0.455));
        assert_eq!(
            ledger.reserve(Demand { price, ..CALL }).await.err().unwrap().limit,
            Limit::Cost
        );
    }

    #[tokio::test]
    async fn a_reply_that_ignores_its_cap_ends_the_budget() {
        let ledger = ledger(1000);
        let call = ledger.reserve(CALL).await.unwrap();
        assert!(call.check(&used(100, 900)).is_ok());
        assert!(call.check(&used(100, 901)).is_err());
    }
}
