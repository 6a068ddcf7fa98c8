//! Takes over the terminal, and gives it back as it was.

use std::io::{self, BufWriter, Stdout};
use std::mem::ManuallyDrop;
use std::sync::mpsc::SyncSender;

use ratatui::Frame;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event};
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::layout::Size;
use tokio::signal::unix::{SignalKind, signal};

use super::sink::Message;
use crate::host::sys::signals::stop_until_continued;

/// The terminal, which is restored when this value is dropped. ratatui's own drop is never run, because it would panic
/// on a terminal that has gone.
pub struct Terminal(ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

impl Terminal {
    /// Takes over the terminal. From then on, keys and resizes are sent to `messages`.
    pub fn open(messages: SyncSender<Message>) -> io::Result<Self> {
        let backend = CrosstermBackend::new(BufWriter::new(io::stdout()));
        let opened = Self(ManuallyDrop::new(ratatui::Terminal::new(backend)?));
        // Leave the alternate screen before a panic is reported, or its message would vanish with that screen.
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            report_panic(panic);
        }));
        enter()?;
        std::thread::Builder::new().name("perfweave-keys".into()).spawn(move || {
            while let Ok(event) = event::read() {
                let _ = messages.send(if let Event::Key(key) = event {
                    Message::Key(key)
                } else {
                    Message::Resize
                });
            }
            let _ = messages.send(Message::Quit);
        })?;
        Ok(opened)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.0.draw(draw).map(drop)
    }

    pub fn size(&self) -> io::Result<Size> {
        self.0.size()
    }

    /// Restores the terminal and stops the process. Takes the terminal over again and returns once the shell has
    /// continued the process.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave();
        stop_until_continued();
        enter()?;
        // Resizing makes ratatui draw the next frame in full.
        let area = self.size()?.into();
        self.0.resize(area)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        leave();
    }
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), terminal::EnterAlternateScreen, cursor::Hide)
}

/// Restores the terminal. Errors are ignored, because a terminal that has gone cannot be restored and needs no message.
fn leave() {
    restore_modes();
    let _ = execute!(io::stdout(), terminal::LeaveAlternateScreen, cursor::Show);
}

/// Turns raw mode off. This writes nothing to the terminal, and so never blocks.
pub fn restore_modes() {
    let _ = terminal::disable_raw_mode();
}

/// Turns SIGQUIT and SIGTSTP into messages. They would otherwise end or stop the process without restoring the
/// terminal.
pub fn forward_signals(messages: &SyncSender<Message>) -> io::Result<()> {
    let (mut quit, mut stop) =
        (signal(SignalKind::quit())?, signal(SignalKind::from_raw(libc::SIGTSTP))?);
    let messages = messages.clone();
    tokio::spawn(async move {
        loop {
            let _ = messages.try_send(tokio::select! {
                _ = quit.recv() => Message::Quit,
                _ = stop.recv() => Message::Suspend,
            });
        }
    });
    Ok(())
}
