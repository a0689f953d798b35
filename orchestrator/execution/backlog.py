"""The queue of trials: which starts next, and whether a failed one is retried. No Ray here."""

import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from filelock import SoftFileLease, Timeout

from trainer.common.files import write_json
from trainer.spec import TrialSpec
from trainer.training.acceleration.shape import count_alike

from ..grid.trials import PlannedTrial
from ..results.claims import ClaimedFiles, claim_on
from ..results.halving import Halving
from ..results.store import Store
from .blame import Blame
from .failures import BROKEN_DEVICE, DISK_FULL, FILE_SYSTEM, LOST_WORKER, TRANSIENT, Failure
from .journal import Devices, Outcome
from .launch import written_at
from .nfs import refresh, refresh_trial
from .relatives import Relatives
from .rounds import Rounds

# Give up after this many attempts in a row that end without a new checkpoint.
MOST_FRUITLESS_ATTEMPTS = 3
# After a disk error no trial starts for this long, multiplied by the failed attempts in a row.
DISK_PAUSE_SECONDS = 10
# Of the trials that could not start, only this many are tried again each time.
CLAIMS_RETRIED_AT_ONCE = 2
CLAIM_RETRY_SECONDS = 2
HERE = ("this machine",)


@dataclass
class _Entry:
    spec: TrialSpec
    claim: SoftFileLease
    checkpointed_at: int = 0
    devices: Devices = HERE

    @property
    def name(self) -> str:
        return f"{self.spec.id} {PlannedTrial(self.spec.id, self.spec.settings).label}"


class Backlog:
    """Hands out trials. From `take` to `settle`, a claim keeps other runs off the trial."""

    def __init__(
        self,
        store: Store,
        specs: list[TrialSpec],
        say: Callable[[str], None],
        blame: Blame | None = None,
        halving: Halving | None = None,
    ) -> None:
        self.store = store
        self.say = say
        self.blame = blame or Blame(say)
        self.specs = {spec.id: spec for spec in specs}
        self.waiting = deque(specs)
        self.alike = count_alike(specs)
        self.rounds = Rounds(halving or Halving(store, []))
        self.relatives = Relatives(store, specs, unshared=self.rounds.halving.roles)
        self.notes_said: set[str] = set()
        self.elsewhere: list[_Entry] = []  # claimed by another run, or waiting for a relative
        self.running: dict[str, _Entry] = {}
        self.fruitless: Counter[tuple[str, Devices]] = Counter()
        self.paused_until = self.next_claim_retry = self.next_drop = self.next_release = 0.0
        self.is_closed = False

    @property
    def is_done(self) -> bool:
        if not (self.running or self.waiting or self.elsewhere):
            self._release_held()  # any that stay held are waiting for a rival that has failed
        return not self.running and (self.is_closed or not (self.waiting or self.elsewhere))

    @property
    def is_left_to_other_jobs(self) -> bool:
        """Whether every trial that remains is being trained by another job of this launch."""
        is_idle = not (self.running or self.waiting)
        return is_idle and all(entry.spec.id in self.blame.under_way for entry in self.elsewhere)

    def close(self) -> None:
        """Start nothing more."""
        self.is_closed = True

    def take(
        self, devices: Devices = HERE, fits: Callable[[TrialSpec], bool] = lambda _: True
    ) -> ClaimedFiles | None:
        """The next trial for these devices, claimed and with its spec in its folder, if any."""

        def suits(spec: TrialSpec) -> bool:
            return fits(spec) and self.blame.may_try(devices, spec.id)

        if time.monotonic() >= self.next_claim_retry:
            if files := self._retry_claims(devices, suits):
                return files
            self.next_claim_retry = time.monotonic() + CLAIM_RETRY_SECONDS
        passed_over: list[TrialSpec] = []
        try:
            while self.may_start(devices) and self.waiting:
                spec = self.waiting.popleft()
                if not suits(spec):
                    passed_over.append(spec)
                elif files := self._start(
                    _Entry(spec, claim_on(self.store.trial(spec.id))), devices
                ):
                    return files
        finally:
            self.waiting.extendleft(reversed(passed_over))
        return None

    def drop_ended(self) -> None:
        """Call this often, so that a job with no use for its workers ends once others are done."""
        if time.monotonic() >= self.next_release:  # another job may have completed a round
            self._release_held()
        if not self.running and time.monotonic() >= self.next_drop:
            while self.waiting and self._has_ended(self.waiting[0]):
                self.waiting.popleft()
            self.next_drop = time.monotonic() + CLAIM_RETRY_SECONDS

    def settle(self, trial_id: str, failure: Failure | None) -> None:
        """Record the end of an attempt. A stop that follows `close` is not a failure."""
        entry = self.running.pop(trial_id)
        refresh(self.store.trial(trial_id).folder)
        try:
            if self.relatives.release(trial_id, failure):
                self.blame.record(Outcome.RELEASED, trial_id)
                self.waiting.appendleft(entry.spec)
            elif failure and not self.store.trial(trial_id).result.exists():
                self._retry_or_fail(entry, failure)
            elif self.rounds.pause_at.get(trial_id) and not self.store.is_finished(trial_id):
                self._note_success(entry)
                self.rounds.held[trial_id] = entry.spec
            elif self.store.is_finished(trial_id):
                self._report_acceleration_note(trial_id)
                self._note_success(entry)
        finally:
            with suppress(OSError):  # a claim that cannot be released expires by itself
                entry.claim.release()
        self._release_held()

    def put_back(self, trial_id: str, failure: Failure, next_step: str) -> None:
        """Like `settle`, for a failure that counts against neither the trial nor its devices."""
        entry = self.running.pop(trial_id)
        self.relatives.release(trial_id, None)
        with suppress(OSError):
            entry.claim.release()
        self.blame.record(Outcome.RELEASED, trial_id)
        self._log(entry, failure)
        self._requeue(entry, failure, next_step)

    def is_stop(self, failure: Failure) -> bool:
        return self.is_closed and failure.cause == LOST_WORKER

    def may_start(self, devices: Devices) -> bool:
        is_open = not self.is_closed and time.monotonic() >= self.paused_until
        return is_open and self.blame.may_work(devices)

    def _release_held(self) -> None:
        self.waiting.extendleft(reversed(self.rounds.release()))
        self.next_release = time.monotonic() + CLAIM_RETRY_SECONDS

    def _note_success(self, entry: _Entry) -> None:
        for trial_id in self.blame.note_success(entry.spec.id, entry.devices):
            files = self.store.trial(trial_id)
            refresh_trial(files)
            with suppress(OSError):  # no failure file: the trial is already queued again
                files.failure.unlink()
                self.relatives.given_up.discard(trial_id)
                self.waiting.appendleft(self.specs[trial_id])

    def _report_acceleration_note(self, trial_id: str) -> None:
        """Print why a trial could not use the fast path, once for each reason."""
        with suppress(OSError):
            result = self.store.trial(trial_id).read_result()
            note = result.acceleration_note if result else None
            if note and note not in self.notes_said:
                self.notes_said.add(note)
                self.say(note)

    def _has_ended(self, spec: TrialSpec) -> bool:
        files = self.store.trial(spec.id)
        refresh_trial(files)
        if has_ended := files.result.exists() or files.failure.exists():
            self.blame.record(Outcome.RELEASED, spec.id)
        return has_ended

    def _retry_claims(
        self, devices: Devices, suits: Callable[[TrialSpec], bool]
    ) -> ClaimedFiles | None:
        tries = min(CLAIMS_RETRIED_AT_ONCE, len(self.elsewhere))
        while tries and self.elsewhere:
            if self._has_ended((entry := self.elsewhere.pop(0)).spec):
                continue
            tries -= 1
            if not (self.may_start(devices) and suits(entry.spec)):
                self.elsewhere.append(entry)
            elif files := self._start(entry, devices):
                return files
        return None

    def _start(self, entry: _Entry, devices: Devices) -> ClaimedFiles | None:
        files, entry.devices = self.store.trial(entry.spec.id), devices
        if self._has_ended(entry.spec):
            return None
        if not self.rounds.admits(entry.spec):
            self.blame.record(Outcome.RELEASED, entry.spec.id)
            return None
        if self.relatives.must_wait(entry.spec):
            self.elsewhere.append(entry)
            return None
        self.running[entry.spec.id] = entry
        entry.checkpointed_at = written_at(files.checkpoint)
        try:
            entry.claim.acquire()
            # Another run may have ended the trial just before we claimed it.
            if not self._has_ended(entry.spec):
                for abandoned in files.folder.glob("*.partial"):
                    abandoned.unlink(missing_ok=True)
                files.write_spec(entry.spec)
                self.relatives.claim_companions(entry.spec)
                self.blame.record(Outcome.STARTED, entry.spec.id, devices)
                return ClaimedFiles(files.folder, str(entry.claim.token))
            self.running.pop(entry.spec.id).claim.release()
        except Timeout:
            self.elsewhere.append(self.running.pop(entry.spec.id))
        except OSError as error:
            if entry.spec.id in self.running:
                self.settle(entry.spec.id, Failure.of(error))
        return None

    def _retry_or_fail(self, entry: _Entry, failure: Failure) -> None:
        spec, files = entry.spec, self.store.trial(entry.spec.id)
        if self.is_stop(failure):
            self.blame.record(Outcome.RELEASED, spec.id)
            return
        self._log(entry, failure)
        if next_step := self._judge(entry, failure):
            self._requeue(entry, failure, next_step)
            return
        self.relatives.given_up.add(spec.id)
        try:
            write_json(files.failure, {"cause": failure.cause, "error": failure.error})
        except OSError:
            self.say(f"{entry.name} failed ({failure.cause}): {failure.error}")
        if failure.cause == DISK_FULL:
            self.say("The disk is still full, so no more trials start.")
            self.close()
        else:
            self.blame.record(Outcome.GIVEN_UP, spec.id)

    def _log(self, entry: _Entry, failure: Failure) -> None:
        files = self.store.trial(entry.spec.id)
        with suppress(OSError), files.log.open("a", encoding="utf-8") as log:
            log.write(f"Failed: {failure.cause}.\n{failure.details or failure.error}\n")

    def _requeue(self, entry: _Entry, failure: Failure, next_step: str) -> None:
        self.say(f"{entry.name}: {failure.cause} on {', '.join(entry.devices)}. {next_step}")
        self.waiting.appendleft(entry.spec)

    def _judge(self, entry: _Entry, failure: Failure) -> str | None:
        """What will be done about a failed attempt, or None to give the trial up."""
        trial_id, devices = key = entry.spec.id, entry.devices
        if written_at(self.store.trial(trial_id).checkpoint) != entry.checkpointed_at:
            self.fruitless[key] = 0
            self.blame.record(Outcome.PROGRESSED, trial_id, devices)
        else:
            self.fruitless[key] += 1
        resumes = failure.cause in TRANSIENT and self.fruitless[key] < MOST_FRUITLESS_ATTEMPTS
        if resumes and failure.cause in (DISK_FULL, FILE_SYSTEM):
            pause = DISK_PAUSE_SECONDS * max(self.fruitless[key], 1)
            self.paused_until = time.monotonic() + pause
        if failure.cause == DISK_FULL or (resumes and not self.fruitless[key]):
            self.blame.record(Outcome.RELEASED, trial_id)  # this says nothing against the devices
        else:
            moves = self.blame.note_failure(trial_id, devices, is_last=not resumes)
            if failure.cause == BROKEN_DEVICE:
                self.blame.note_hardware_error(devices, failure.device)
            if moves or self.blame.is_set_aside(devices):
                return "It will be tried on another device."
        return "It will resume." if resumes else None
