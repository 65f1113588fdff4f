package rounds

// maxRefusals bounds the tasks that one round passes over, so that a long run of
// finished ones does not hold up the round's endings.
const maxRefusals = 1024

// coordinate runs rounds until the input is used up or the run is stopping, and
// every claim has ended.
func (r *run[T]) coordinate() {
	input, stopping := r.input, r.group.Stopping.Done()
	for {
		if r.group.Stopping.Err() != nil {
			input, stopping = nil, nil
			r.waiting, r.rival = nil, nil
		}
		if input == nil && len(r.waiting) == 0 && len(r.held) == 0 {
			close(r.claimed)
			return
		}
		if r.rival != nil && len(r.held) == 0 {
			// With nothing else to wait for, a wait that cannot end is noticed.
			if err := r.rival.Await(); err != nil {
				r.group.Stop(err)
			}
			r.rival = nil
			continue
		}

		hasRoom := len(r.held) < cap(r.claimed)
		var more <-chan T
		var rivalDone <-chan struct{}
		switch {
		case r.rival != nil:
			rivalDone = r.rival.Changed
		case hasRoom && len(r.waiting) == 0:
			more = input
		case hasRoom && !r.held[r.job.Key(r.waiting[0])]:
			r.round(nil)
			continue
		}
		select {
		case task := <-r.returned:
			r.round([]T{task})
		case task, open := <-more:
			if open {
				r.waiting = append(r.waiting, task)
			} else {
				input = nil
			}
		case <-rivalDone:
			r.rival = nil
		case <-stopping:
		}
	}
}

// round ends the claims that have come back and makes new ones, in one commit.
func (r *run[T]) round(returned []T) {
	for len(r.returned) > 0 {
		returned = append(returned, <-r.returned)
	}
	reserved, refused := r.reserveNext(cap(r.claimed) - len(r.held) + len(returned))
	granted, undecided := r.job.Commit(returned, reserved)

	// Every key is freed or handed on before counting runs the caller's code.
	r.letGo(returned)
	r.letGo(undecided)
	for _, task := range granted {
		r.claimed <- task
	}
	if len(undecided) > 0 {
		r.waiting, r.rival = append(undecided, r.waiting...), nil
	}

	for _, task := range returned {
		r.job.CountRun(task)
	}
	for _, task := range refused {
		r.job.CountRefusal(task)
	}
}

func (r *run[T]) letGo(tasks []T) {
	for _, task := range tasks {
		delete(r.held, r.job.Key(task))
	}
}

// reserveNext takes the tasks that are ready, in order, and reserves the keys of
// up to room of them. It never waits.
func (r *run[T]) reserveNext(room int) (reserved, refused []T) {
	for len(reserved) < room && len(refused) < maxRefusals && r.group.Stopping.Err() == nil {
		if len(r.waiting) == 0 && len(r.input) > 0 {
			r.waiting = append(r.waiting, <-r.input)
		}
		if len(r.waiting) == 0 || r.held[r.job.Key(r.waiting[0])] {
			break
		}
		task := r.waiting[0]
		isReserved, rival := r.job.Reserve(task)
		r.rival = rival
		if rival != nil {
			break
		}
		r.waiting = r.waiting[1:]
		if isReserved {
			r.held[r.job.Key(task)] = true
			reserved = append(reserved, task)
		} else {
			refused = append(refused, task)
		}
	}
	return reserved, refused
}
