# The draft that `import` makes of booking-chats.jsonl, with a limit, effects and targets added.
format: 1
name: booking-agent
note: Synthetic. An agent that changes hotel bookings, with tools of its own choosing.
task_variation: none  # These synthetic tasks are alike. Leave this out for real ones.
nodes:
  assistant:
    kind: agent
    steps: 20
    error: unknown
    next: unknown
    tools:
      find_guest: {error: unknown}
      get_booking: {error: unknown}
      search_rooms: {error: unknown, detect: unknown, recover: unknown}
      change_booking: {error: unknown, action: write}
      cancel_booking: {error: unknown, action: write}
top_events:
  failure: {when: {not: correct}, target: 0.1, note: the guest does not get what was asked for}
  wrong_write: {when: wrong_effect, target: 0.05, note: a booking is changed or cancelled wrongly}
