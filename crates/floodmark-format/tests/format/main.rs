//! What is written is read back, and damage is never silent.

mod damage;
mod round_trip;

use std::ops::ControlFlow;

use floodmark_format::wire::{Header, LaneId, StackTop};
use floodmark_format::*;

const IDS: u32 = 300;

/// One process with three pools and `IDS` stacks and tags, whose ids survive a round trip.
fn write(lanes: &[Vec<Event>], events_per_chunk: usize) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), &Header::new(Some(7))).unwrap();
    let mut names = LaneBuffer::new(LaneId { process: 1, lane: 0 });
    for id in 0..3 {
        let pool = Pool::new(ProcessId(0), &format!("pool {id}"), "cpu", MemoryKind::Host);
        names.define(&Definition::pool(PoolId(id), &pool));
    }
    for id in 1..IDS {
        let top = StackTop::Native { module: 0, offset: id.into() };
        names.define(&Definition::Stack { id: StackId(id), callers: StackId(id / 2), top });
        names.define(&Definition::tag(
            TagId(id),
            &Tag { stream: Some(id.into()), ..Tag::default() },
        ));
    }
    names.flush(&mut writer).unwrap();
    for (lane, events) in (1..).zip(lanes) {
        let mut buffer = LaneBuffer::new(LaneId { process: 1, lane });
        for chunk in events.chunks(events_per_chunk) {
            chunk.iter().for_each(|event| buffer.push(event));
            buffer.flush(&mut writer).unwrap();
        }
    }
    writer.finish().unwrap()
}

fn read(bytes: Vec<u8>) -> Result<(Vec<Event>, Vec<Problem>), OpenError> {
    let recording = Recording::from_bytes(bytes, &mut NoSymbols)?;
    let (mut events, mut problems) = (Vec::new(), recording.catalog().problems.clone());
    for process in recording.catalog().process_ids() {
        problems.extend(recording.read(process, &mut |batch| {
            events.extend_from_slice(batch);
            ControlFlow::Continue(())
        }));
    }
    Ok((events, problems))
}
