package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

// patience bounds one contender's run.
const patience = 10 * time.Minute

// results maps the name of a work to its result.
type results map[string]result

// A result holds the medians of one work, by contender.
type result struct {
	Machine string             `json:"machine"`
	Runs    int                `json:"runs"`
	Medians map[string]figures `json:"medians"`
}

// measure runs a work's contenders in turns, so that a drift of the machine
// touches them alike.
func measure(t testenv.TB, c *cluster, w work, o options) (result, error) {
	if w.alone != nil {
		var runs []figures
		for run := range o.runs {
			runs = append(runs, w.alone(t))
			t.Logf("%-16s %d/%d  %v", w.name, run+1, o.runs, runs[run])
		}
		return result{Machine: machine(), Runs: o.runs, Medians: map[string]figures{ours: medians(runs)}}, nil
	}
	c.seed(t, w.seeds)
	batches := slices.Collect(slices.Chunk(w.contenders, 1))
	if w.drive != nil {
		batches = [][]contender{w.contenders}
	}
	want := w.want()
	samples := map[string][]figures{}
	for run := 1; run <= o.runs; run++ {
		for _, batch := range batches {
			start := time.Now()
			outcomes, err := runBatch(t, c, w, batch, o)
			if err != nil {
				return result{}, err
			}
			for i, outcome := range outcomes {
				name := batch[i].name
				if outcome.Answer != want {
					return result{}, fmt.Errorf("%s answered %q, and the right answer is %q", name, outcome.Answer, want)
				}
				t.Logf("%-16s %d/%d  %-28s %5.1fs  %v", w.name, run, o.runs, name, time.Since(start).Seconds(), outcome.Figures)
				samples[name] = append(samples[name], outcome.Figures)
			}
		}
	}
	r := result{Machine: machine(), Runs: o.runs, Medians: map[string]figures{}}
	for name, runs := range samples {
		r.Medians[name] = medians(runs)
	}
	return r, nil
}

func runBatch(t testenv.TB, c *cluster, w work, batch []contender, o options) ([]outcome, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if w.reset != nil {
		w.reset(t, c)
	}
	c.seed(t, nil) // the run before may have restarted the server
	var processes []*testenv.Process
	for _, each := range batch {
		j := job{Work: w.name, Contender: each.name, Size: size(o.objects), Kubeconfig: c.kubeconfig, ServerPID: c.APIServerPID(t)}
		if o.profile != "" {
			j.Profile = filepath.Join(o.profile, w.name+"."+strings.NewReplacer(", ", "-", " ", "-").Replace(each.name))
		}
		text, err := json.Marshal(j)
		if err != nil {
			return nil, err
		}
		processes = append(processes, c.Exec(quiet{t}, testenv.Command{Path: self, Args: []string{contendArgument, string(text)}}))
	}
	if w.drive != nil {
		for _, p := range processes {
			p.WaitForLog(t, readyLine)
		}
		w.drive(t, c)
	}

	outcomes := make([]outcome, len(batch))
	for i, p := range processes {
		testenv.Within(t, patience, func() error {
			if !p.Exited() {
				return fmt.Errorf("%s has not finished %s:\n%s", batch[i].name, w.name, p.Log())
			}
			return nil
		})
		_, text, _ := strings.Cut(p.Log(), outcomePrefix)
		if err := json.NewDecoder(strings.NewReader(text)).Decode(&outcomes[i]); err != nil {
			return nil, fmt.Errorf("%s failed:\n%s", batch[i].name, p.Log())
		}
	}
	return outcomes, nil
}

// quiet keeps one failure from printing the logs of every earlier process.
type quiet struct{ testenv.TB }

func (quiet) Failed() bool { return false }

func medians(runs []figures) figures {
	middle := figures{}
	for m := range runs[0] {
		var values []float64
		for _, run := range runs {
			values = append(values, run[m])
		}
		slices.Sort(values)
		middle[m] = (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
	return middle
}

func machine() string {
	return fmt.Sprintf("%d cores of %s, %s of memory, %s %s/%s", runtime.NumCPU(), procField("/proc/cpuinfo", "model name"),
		formatBytes(procBytes("/proc/meminfo", "MemTotal")), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
