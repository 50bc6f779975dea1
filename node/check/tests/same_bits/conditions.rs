//! The conditions, for any back end.

use lazaret_backend::{BackendKind, Capacity, Flags, PAGE_TOKENS, Role, Span};

use crate::requests::{GROWING, LONG};
use crate::subject::{Effort, Run, Subject, bits};

fn most_rows(run: &Run, role: Role) -> usize {
    run.take_steps(role).iter().flatten().map(Span::rows).max().unwrap_or(0)
}

pub fn a_request_alone_repeats_itself_and_its_seed_matters(subject: &Subject) {
    let mut request = subject.requests[GROWING[1]].clone();
    let first = bits(&subject.alone[GROWING[1]]);
    assert_eq!(bits(&subject.answer(&request)), first);
    request.sampling.seed += 1;
    assert!(bits(&subject.answer(&request)) != first, "the seed changed nothing");
    // So the other conditions would notice a wrong count for the penalties.
    request.sampling = subject.requests[GROWING[1]].sampling;
    request.sampling.frequency_penalty = 0.0;
    assert!(bits(&subject.answer(&request)) != first, "the penalty changed nothing");
}

pub fn a_batch_changes_no_bit(subject: &Subject) {
    let sizes = match subject.effort {
        Effort::Full => (2..=64).collect(),
        Effort::Light => vec![2, 3, 5, 9, 17, 33, 64],
    };
    let mut run = subject.run(|_| ());
    for size in sizes {
        // Held until every prompt has run, so that all generate in one step. The two growing
        // requests come last, and so only in the largest batches, as their prompts are dear.
        let members: Vec<_> = [LONG].into_iter().chain((1..64).rev()).take(size).collect();
        let ids = run.add(members.iter().copied());
        for (&id, &index) in ids.iter().zip(&members) {
            run.engine.hold(id, Some(subject.requests[index].prompt.len()));
        }
        run.finish();
        ids.iter().for_each(|&id| run.engine.hold(id, None));
        run.finish_and_compare(&format!("in a batch of {size}"));
        assert_eq!(run.take_steps(Role::Generated)[0].len(), size);
    }
}

pub fn chunking_changes_no_bit(subject: &Subject) {
    let chunks: &[usize] = match subject.effort {
        Effort::Full => &[1, 2, 7, 16, 31, 63, 64, 65, 129, 256, 300],
        Effort::Light => &[1, 7, 65],
    };
    for &chunk in chunks {
        let mut run = subject.run(|limits| limits.prompt_rows = chunk);
        // The first shifts the others' chunks, and they share steps with it and with each other.
        run.add(if chunk == 1 { vec![GROWING[0]] } else { vec![3, LONG, 4, 5] });
        run.finish_and_compare(&format!("in chunks of {chunk}"));
        let rows = |spans: &Vec<Span>| spans.iter().map(Span::rows).sum::<usize>();
        assert_eq!(run.take_steps(Role::Prompt).iter().map(rows).max(), Some(chunk));
    }
}

pub fn the_prefix_cache_changes_no_bit(subject: &Subject) {
    let mut run = subject.run(|_| ());
    let prompt = subject.requests[LONG].prompt.len();
    // Cut short, the first leaves only one page. The second takes that, and leaves them all.
    let id = run.resume(LONG, subject.alone[LONG].len() - 1);
    run.engine.hold(id, Some(PAGE_TOKENS + 5));
    run.finish();
    run.add([LONG]);
    run.finish();
    run.engine.hold(id, None);
    run.add([LONG]);
    run.finish_and_compare("from the cache");
    assert_eq!(run.cached_tokens, [0, PAGE_TOKENS, prompt / PAGE_TOKENS * PAGE_TOKENS]);
}

pub fn preemption_changes_no_bit(subject: &Subject) {
    let capacity = Capacity { context: 2 * PAGE_TOKENS, pages: 3 };
    let mut run = subject.run(|limits| limits.capacity = capacity);
    run.add(GROWING);
    run.finish_and_compare("after pre-emption");
    assert!(run.engine.load().preemptions > 0);
    assert!(most_rows(&run, Role::Generated) > 1, "nothing was replayed");
}

pub fn resuming_part_way_changes_no_bit(subject: &Subject) {
    let mut run = subject.run(|_| ());
    for given in [1, 2, 7, 11] {
        run.resume(LONG, given);
        run.finish_and_compare(&format!("resumed after {given} tokens"));
        assert_eq!(most_rows(&run, Role::Generated), given);
    }
    drop(run);

    // A replay cut into pieces, beside a stream that is generating and another replay.
    let mut run = subject.run(|limits| limits.generated_rows = 6);
    run.add([3]);
    GROWING.into_iter().for_each(|index| _ = run.resume(index, 14));
    run.finish_and_compare("replayed in pieces");
    assert!((2..14).contains(&most_rows(&run, Role::Generated)));
}

pub fn turning_kernels_off_and_on_again_changes_no_bit(subject: &Subject) {
    let mut run = subject.run(|_| ());
    let id = run.add([LONG])[0];
    let held_at = subject.requests[LONG].prompt.len() + 4;
    run.engine.hold(id, Some(held_at));
    run.finish();
    run.take_steps(Role::Prompt);

    let mut plain = Flags::all_off(BackendKind::Cpu);
    BackendKind::Vulkan.tuned().iter().for_each(|kernel| plain.set(kernel.name, false).unwrap());
    run.engine.set_flags(&plain).unwrap();
    // It fills a page of the prompt with the other plan's numbers, and draws nothing.
    run.engine.hold(id, Some(PAGE_TOKENS));
    run.finish();
    run.engine.set_flags(&subject.flags).unwrap();
    run.engine.hold(id, None);
    run.finish_and_compare("after a change of plan and back");
    let starts = run.take_steps(Role::Prompt).into_iter().flatten().filter(|span| span.start == 0);
    assert_eq!(starts.count(), 2);
}
