//! The gate's side of a request to a provider: a call to a model, or a listing of them.

use turnhouse_home::Durability;
use turnhouse_protocol::{ErrorCode, ModelId};

use crate::{
    address::{Address, is_same_endpoint},
    audit::{
        provider_call::{Intent, IntentOutcome, OutcomeKind},
        record::Record,
    },
    budget::{Estimate, Reservation},
    error::Refusal,
    gate::Gate,
    permit::{Action, CallPermit, RequestPermit},
    policy::{Policy, enforce},
    step::Step,
    trust::Trust,
};

impl Gate {
    /// Checks that trust.json and the policy allow a call, and records nothing.
    pub fn check_model(&self, model: &ModelId, address: Address<'_>) -> Result<(), Refusal> {
        let policy = self.policy()?;
        enforce(policy.on_model(&model.to_string()))?;
        self.check_provider(&*self.trust()?, &policy, (model.plugin(), model.provider()), address)
    }

    /// Checks that an application's key may still use a model, and records nothing.
    pub fn check_key(&self, name: &str, model: &str) -> Result<(), Refusal> {
        let is_allowed = self.trust()?.keys.get(name).ok_or(Refusal::NoKey)?.allows(model);
        is_allowed
            .then_some(())
            .ok_or_else(|| Refusal::KeyLacksModel { key: name.into(), model: model.into() })
    }

    /// Checks that a provider may be asked for its models, and records nothing.
    pub fn check_listing(
        &self,
        plugin: &str,
        provider: &str,
        address: Address<'_>,
    ) -> Result<(), Refusal> {
        let policy = self.policy()?;
        enforce(policy.on_provider(plugin, provider))?;
        self.check_provider(&*self.trust()?, &policy, (plugin, provider), address)
    }

    /// Admits a provider call, once it has its share of the budgets, and its intent and its turn's
    /// `step` are on disk.
    ///
    /// Wait for a slot in the sidecar first, and send the call at once: nothing is checked
    /// again, so a permit that waited in a queue could be stale.
    pub async fn admit(
        &self,
        mut call: Intent,
        address: Address<'_>,
        estimate: impl Fn() -> Estimate,
        step: Option<&dyn Step>,
    ) -> Result<CallPermit, Refusal> {
        self.record_edits().await;
        let reservation = loop {
            match self.check_and_reserve(&mut call, address, &estimate).await {
                Ok(reservation) => break reservation,
                // The ledger has waited a while, so all is checked again.
                Err(Refusal::TeamUnreachable(error)) if error.is_passing && call.is_leased => {}
                Err(refusal) => {
                    self.record_blocked(call, refusal.code()).await;
                    return Err(refusal);
                }
            }
        };
        let outcome = self.log.reserve(Durability::Written).await;
        // The permit exists before the intent is sent, so that a caller who gives up while the
        // disk is busy still leaves an outcome.
        let permit = CallPermit::new(call.clone(), outcome, reservation, self.log.clone());
        let intent = Record::ProviderIntent(call);
        if let Err(refusal) = self.record_in(step, intent, Durability::Synced).await {
            permit.withdraw(refusal.code());
            return Err(refusal);
        }
        Ok(permit)
    }

    /// Admits a request for a provider's models.
    pub async fn admit_listing(
        &self,
        plugin: &str,
        provider: &str,
        address: Address<'_>,
    ) -> Result<RequestPermit, Refusal> {
        self.check_listing(plugin, provider, address)?;
        let record = Record::ProviderListing {
            plugin_id: plugin.into(),
            provider_id: provider.into(),
            destination: address.destination(),
        };
        self.admit_request(plugin, Action::Listing { provider: provider.into() }, record, None)
            .await
    }

    /// Records a provider call that was refused before it came to `admit`.
    pub async fn record_blocked(&self, call: Intent, why: ErrorCode) {
        self.record_edits().await;
        let outcome = IntentOutcome::new(OutcomeKind::Blocked, Some(why));
        // The refusal stands whether or not it can be recorded.
        let _ = self.record(Record::ProviderOutcome { call, outcome }, Durability::Written).await;
    }

    async fn check_and_reserve(
        &self,
        call: &mut Intent,
        address: Address<'_>,
        estimate: impl FnOnce() -> Estimate,
    ) -> Result<Option<Reservation>, Refusal> {
        let (policy, model) = (self.policy()?, call.model());
        enforce(policy.on_model(&model))?;
        call.key().map_or(Ok(()), |key| self.check_key(key, &model))?;
        if call.only_models.as_ref().is_some_and(|only| !only.iter().any(|it| it.matches(&model))) {
            return Err(Refusal::NotAmongModels(model));
        }
        self.check_provider(
            &*self.trust()?,
            &policy,
            (&call.plugin_id, &call.provider_id),
            address,
        )?;
        self.reserve(&policy, call, estimate).await
    }

    fn check_provider(
        &self,
        trust: &Trust,
        policy: &Policy,
        (plugin, provider): (&str, &str),
        address: Address<'_>,
    ) -> Result<(), Refusal> {
        let grant = self.check_against(trust, policy, plugin, Some(provider))?;
        if let Some(url) = address.base_url.filter(|_| !trust.disabled.is_empty()) {
            for (id, its_url) in &self.terms().endpoints {
                if trust.disabled.get(id).is_some_and(|it| it.disabled)
                    && is_same_endpoint(url, its_url)
                {
                    return Err(Refusal::DisabledAddress(id.clone()));
                }
            }
        }
        enforce(policy.on_destinations(address, grant.as_ref()))
    }
}
