package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Build compiles a main package, named from the top of the repository as in
// "./cmd/controller", and returns the program's path. It builds once for each
// Env, and with the race detector if the caller has it.
func (e *Env) Build(t TB, pkg string) string {
	t.Helper()
	root, err := Root()
	must(t, "building "+pkg, err)
	return e.BuildIn(t, root, pkg)
}

// BuildIn is Build in another source tree, such as that of Checkout.
func (e *Env) BuildIn(t TB, root, pkg string) string {
	t.Helper()
	once, _ := e.builds.LoadOrStore(filepath.Join(root, pkg), sync.OnceValues(func() (string, error) { return e.build(root, pkg) }))
	path, err := once.(func() (string, error))()
	must(t, "building "+pkg, err)
	return path
}

// Checkout returns a directory that holds the source of one of the repository's commits.
func (e *Env) Checkout(t TB, commit string) string {
	t.Helper()
	root, err := Root()
	must(t, "finding the repository", err)
	dir := e.sandbox.path(e.Name("source"))
	must(t, "creating a directory", os.Mkdir(dir, 0o700))
	for _, args := range [][]string{{"git", "-C", root, "archive", "-o", dir + ".tar", commit}, {"tar", "-xf", dir + ".tar", "-C", dir}} {
		if output, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("cannot check out %s; a shallow clone needs git fetch --unshallow: %v\n%s", commit, err, output)
		}
	}
	return dir
}

func (e *Env) build(root, pkg string) (string, error) {
	path := e.sandbox.path(e.Name("build"), filepath.Base(pkg))
	cmd := e.sandbox.command("go", "build", "-race="+strconv.FormatBool(raceEnabled), "-ldflags=-w", "-o", path, pkg)
	cmd.Dir = root
	cmd.Env = append(os.Environ(), "GOTMPDIR="+e.sandbox.dir)
	output, err := cmd.CombinedOutput()
	if cmd.Process != nil {
		e.sandbox.forget(cmd.Process.Pid)
	}
	if err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return path, nil
}

// A Command is a program to run.
type Command struct {
	Path string
	Args []string
	// Env holds KEY=value pairs. Of our own environment the program gets only
	// PATH, and its HOME is empty, so it finds no kubeconfig but one it is given.
	Env []string
}

// A Process is a started Command.
type Process struct {
	name, log string
	cmd       *exec.Cmd
	exited    chan struct{}
}

// Exec starts a program, which is killed when t ends. The end of its log is
// shown if t has failed by then, and a data race in it fails t.
func (e *Env) Exec(t TB, c Command) *Process {
	t.Helper()
	home := e.sandbox.path(e.Name("home"))
	must(t, "creating a home directory", os.Mkdir(home, 0o700))
	log, err := os.Create(home + ".log")
	must(t, "creating a log file", err)
	defer log.Close()

	p := &Process{name: filepath.Base(c.Path), log: log.Name(), cmd: e.sandbox.command(c.Path, c.Args...), exited: make(chan struct{})}
	p.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + home}, c.Env...)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	must(t, "starting "+p.name, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // Wait reports the exit code
		e.sandbox.forget(p.PID())
	}()
	t.Cleanup(func() {
		p.Kill()
		if _, report, raced := strings.Cut(p.Log(), "WARNING: DATA RACE"); raced {
			report, _, _ = strings.Cut(report, "==================")
			t.Errorf("%s has a data race:%s", p.name, report)
		} else if t.Failed() {
			t.Logf("the log of %s (pid %d) ends:\n%s", p.name, p.PID(), tail(p.log, 60))
		}
	})
	return p
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns what the process has written to standard output and error.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// WaitForLog waits until the log holds text, and fails at once if the process
// exits without writing it.
func (p *Process) WaitForLog(t TB, text string) {
	t.Helper()
	Eventually(t, func() error {
		exited := p.Exited()
		if strings.Contains(p.Log(), text) {
			return nil
		}
		if exited {
			t.Fatalf("%s ended (%v) without logging %q", p.name, p.cmd.ProcessState, text)
		}
		return fmt.Errorf("%s has not logged %q", p.name, text)
	})
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Signal sends a signal to the process and its group, as a terminal would.
func (p *Process) Signal(signal syscall.Signal) {
	if !p.Exited() {
		_ = syscall.Kill(-p.PID(), signal) // it may be exiting
	}
}

// Wait returns the exit code, which is -1 if a signal ended the process.
func (p *Process) Wait(t TB) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Timeout):
		t.Fatalf("%s is still running after %v", p.name, Timeout)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, and returns the exit code.
func (p *Process) Stop(t TB) int {
	t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait(t)
}

// Kill sends SIGKILL, and waits for the process to end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}
