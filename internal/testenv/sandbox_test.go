package testenv_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/duckwatch/duckwatch/internal/testenv"
)

const endingVariable = "TESTENV_VICTIM_ENDING"

// victim is this test binary as a program that starts a control plane and a
// process, and then ends in the given way.
func victim(ending string) int {
	return testenv.Run(func(t testenv.TB) {
		env := testenv.New(t)
		env.Exec(t, testenv.Command{Path: "sh", Args: []string{"-c", "echo up; sleep 600"}}).WaitForLog(t, "up")
		fmt.Println("started")
		switch ending {
		case "success":
		case "failure":
			t.Fatalf("on purpose")
		case "panic": // as the testing package ends a test that times out
			go panic("on purpose")
			select {}
		default:
			<-t.Context().Done()
		}
	})
}

func TestNothingOutlivesTheProgram(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	check(t, err)
	for _, test := range []struct {
		ending string
		signal syscall.Signal
		code   int
	}{
		{ending: "success"},
		{ending: "failure", code: 1},
		{ending: "panic", code: 2},
		{ending: "interrupt", signal: syscall.SIGINT, code: 130},
		{ending: "kill", signal: syscall.SIGKILL, code: -1},
	} {
		t.Run(test.ending, func(t *testing.T) {
			// The shell opens the FIFO without close-on-exec, so every descendant
			// holds it, and it reads as ended only when the last of them has.
			fifo, scratch := filepath.Join(t.TempDir(), "fifo"), filepath.Join(t.TempDir(), "it's spaced")
			check(t, syscall.Mkfifo(fifo, 0o600))
			check(t, os.Mkdir(scratch, 0o700))
			p := env.Exec(t, testenv.Command{
				Path: "sh", Args: []string{"-c", `exec "$0" 9>"$1"`, self, fifo},
				Env: []string{endingVariable + "=" + test.ending, "TMPDIR=" + scratch, "KUBEBUILDER_ASSETS=" + os.Getenv("KUBEBUILDER_ASSETS")},
			})
			descendants, err := os.Open(fifo)
			check(t, err)
			defer descendants.Close()
			gone := make(chan error, 1)
			go func() {
				_, err := io.ReadAll(descendants)
				gone <- err
			}()

			p.WaitForLog(t, "started")
			if test.signal != 0 {
				p.Signal(test.signal)
			}
			if code := p.Wait(t); code != test.code {
				t.Errorf("exit code %d, want %d", code, test.code)
			}
			testenv.Eventually(t, func() error {
				if len(gone) == 0 {
					return fmt.Errorf("a process outlives the program's %s", test.ending)
				}
				return nil
			})
			check(t, <-gone)
			if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
				t.Errorf("files left behind: %v, %v", left, err)
			}
		})
	}
}
